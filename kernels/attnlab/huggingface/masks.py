"""The masks that a model gets: eager attention's, which is the one form that every model takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from transformers.masking_utils import eager_mask, sdpa_mask

from attnlab.huggingface.own_attention import refuse_own_attention
from attnlab.huggingface.patterns import Pattern, Stretches, find_pattern, torchs_causal


class LazyMask(torch.Tensor):
    """Its Lq x Lk floats are made only if the model uses them. Most models hand it on untouched,
    and attention then needs only its pattern, or else its booleans."""

    pattern: Pattern | None
    visible: torch.Tensor | None
    floats: torch.Tensor | None
    make_floats: Callable[[], torch.Tensor]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(cls, pattern: Pattern | None, visible: Any, arguments: dict[str, Any]) -> "LazyMask":
        shape = arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"]
        kind = {name: arguments[name] for name in ("dtype", "device") if name in arguments}
        mask: LazyMask = torch.Tensor._make_wrapper_subclass(cls, shape, **kind)
        mask.pattern, mask.visible, mask.floats = pattern, visible, None
        mask.make_floats = partial(eager_mask, **arguments)
        return mask

    def made(self) -> torch.Tensor:
        if self.floats is None:
            self.floats = self.make_floats()
        return self.floats

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(cls, cls.made, (args, kwargs or {}))
        return operator(*args, **kwargs)


def make_mask(**arguments: Any) -> torch.Tensor | None:
    """None only where every query sees every key. A mask is examined once for all the layers."""
    refuse_own_attention(arguments.get("config"))
    if torch.compiler.is_compiling():
        return eager_mask(**arguments)
    batch, lq, lk = (arguments[name] for name in ("batch_size", "q_length", "kv_length"))
    visible = sdpa_mask(**arguments)
    if visible is not None:
        return LazyMask.of(find_pattern(visible, batch), visible, arguments)
    if arguments.get("allow_is_bidirectional_skip"):
        return None
    return LazyMask.of(torchs_causal(batch, lq, lk), None, arguments)


def examined(
    mask: torch.Tensor | None, q: torch.Tensor, k: torch.Tensor, *, reads_floats: bool
) -> tuple[Pattern | None, torch.Tensor | None]:
    """A mask's pattern, and a plain tensor for it. Either may be missing, but not both."""
    batch, lq, lk = q.shape[0], q.shape[2], k.shape[2]
    if mask is None:
        return Stretches([(slice(0, batch), 0, lk)], False), None
    if isinstance(mask, LazyMask):
        if mask.floats is None and mask.shape == (batch, 1, lq, lk):
            return mask.pattern, mask.visible
        mask = mask.made()  # which the model may have changed
    if mask.shape[-2:] != (lq, lk):
        return None, mask
    if mask.dtype == torch.bool:
        return find_pattern(mask, batch), mask
    if reads_floats and ((visible := mask == 0) | (mask <= torch.finfo(mask.dtype).min)).all():
        return find_pattern(visible, batch), mask
    return None, mask
