"""A KV cache that writes each new token into room set aside, where the stock one copies it all."""

from functools import partial
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

from attnlab.huggingface.request import Extras, sum_of_values
from attnlab.oracles.validation import whole_number

# 16 floats are one cache line. An odd number of lines keeps k_t's rows out of each other's sets.
_ROOM_STEP, _ROOM_OFFSET = 32, 16


class InPlaceLayer(DynamicLayer):
    """`keys` and `values` are views of the filled part of larger buffers."""

    def __init__(self, capacity: int, sparq: bool) -> None:
        super().__init__()
        self._capacity, self._sparq = capacity, sparq
        self._filled: tuple[Any, Any] = (None, None)
        self._k: torch.Tensor

    def __copy__(self) -> "InPlaceLayer":
        """The copy moves to buffers of its own before it writes."""
        twin = InPlaceLayer(self._capacity, self._sparq)
        vars(twin).update(vars(self), _filled=(None, None))
        return twin

    def _is_writable(self, end: int) -> bool:
        # Beam search, crop and reset work by putting other tensors in the views' place.
        if self.keys is not self._filled[0] or self.values is not self._filled[1]:
            return False
        is_frozen = self._k.is_inference() and not torch.is_inference_mode_enabled()
        return end <= self._k.shape[2] and not is_frozen

    def _make_room(self, like_k: torch.Tensor, like_v: torch.Tensor, length: int) -> None:
        """New buffers, holding what `keys` and `values` hold."""
        room = self._capacity if length <= self._capacity else 2 * length
        room += (_ROOM_OFFSET - room) % _ROOM_STEP
        (b, h, _, d), dv = like_k.shape, like_v.shape[3]
        self._k, self._v = like_k.new_empty(b, h, room, d), like_v.new_empty(b, h, room, dv)
        if self._sparq:
            self._k_t = like_k.new_empty(b, h, d, room)
            self._v_sum = sum_of_values(like_v[:, :, :0])
        if self.get_seq_length():
            self._write(self.keys, self.values, 0)

    def _write(self, k: Any, v: Any, start: int) -> None:
        end = start + k.shape[2]
        self._k[:, :, start:end], self._v[:, :, start:end] = k, v
        if self._sparq:
            self._k_t[..., start:end] = k.mT
            self._v_sum = self._v_sum + sum_of_values(v)

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        if start and self.keys is not None and len(self.keys) != len(key_states):
            raise ValueError(
                f"The cache holds {len(self.keys)} sequences, and was given {len(key_states)}. "
                "Use a new InPlaceCache for each batch"
            )
        if not self._is_writable(end):
            self._make_room(key_states, value_states, end)
        self._write(key_states, value_states, start)
        self.keys, self.values = self._filled = self._k[:, :, :end], self._v[:, :, :end]
        if not self._sparq:
            return self._filled
        # transformers passes only the keys on to attention, so the extras ride on them.
        keys: Any = self._k[:, :, :end]
        keys.attnlab_extras = Extras(self._k_t[..., :end], self._v_sum)
        keys.attnlab_values = self.values
        return keys, self._filled[1]


class InPlaceCache(Cache):
    """Give it to a model in place of DynamicCache. It works with any attn_implementation.

    `capacity` is the tokens to set room aside for; beyond it the room doubles. With `sparq` it also
    keeps K transposed, which takes half as much memory again, and the running mean of V.
    """

    def __init__(self, capacity: int = 0, *, sparq: bool = False) -> None:
        layer: Any = partial(InPlaceLayer, whole_number("capacity", capacity, least=0), sparq)
        super().__init__(layer_class_to_replicate=layer)
