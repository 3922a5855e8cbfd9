"""A model's linear layers on a kernel made for decoding, where they take most of the time."""

import functools
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from attnlab.building.source import Source
from attnlab.running.in_process import InProcessKernel

MOST_ROWS = 4  # with more, torch's matrix product reuses each weight better
_TENSORS = (torch.Tensor, torch.nn.Parameter)


@functools.cache
def _matvec() -> InProcessKernel:
    code = Path(__file__).with_name("matvec.cpp").read_text("utf-8")
    return InProcessKernel(Source("matvec", code))


def _is_plain(tensor: torch.Tensor) -> bool:
    is_float32 = type(tensor) in _TENSORS and tensor.dtype is torch.float32
    return is_float32 and tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_neg()


def _address(tensor: torch.Tensor) -> int:
    """data_ptr() would count as a write."""
    start = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return int(start + tensor.storage_offset() * tensor.element_size())


class _NarrowCopy:
    """A weight in bfloat16, which knows when the weight has changed.

    Version counters miss writes through `.data`. But while a copy-on-write clone is alive, any
    write moves the weight to new memory.
    """

    def __init__(self, weight: torch.Tensor, values: torch.Tensor) -> None:
        self._weight, self._clone, self.values = weight, torch._lazy_clone(weight), values

    @classmethod
    def of(cls, weight: torch.Tensor) -> "_NarrowCopy | None":
        # Memory that NumPy, a file or another process has can change without torch's knowledge.
        storage = weight.untyped_storage() if _is_plain(weight) else None
        if storage is None or not storage.resizable() or storage.is_shared():
            return None
        values = weight.detach().bfloat16()
        return cls(weight.detach(), values) if torch.equal(weight, values) else None

    def holds(self, weight: torch.Tensor) -> bool:
        clone = self._clone
        is_alike = weight.shape == clone.shape and weight.stride() == clone.stride()
        return is_alike and _address(weight) == _address(clone)

    def release(self) -> None:
        del self._clone
        self._weight.data_ptr()  # the last owner takes the memory back, without a copy


class _FastForward:
    """An object and no closure, so that a deep copy of the model gets one of its own."""

    def __init__(self, layer: Any, narrow: bool) -> None:
        self._layer, self._usual, self.replaced = layer, layer.forward, vars(layer).get("forward")
        self._is_transposed = isinstance(layer, Conv1D)
        self.copy = _NarrowCopy.of(layer.weight) if narrow else None

    def __call__(self, x: torch.Tensor) -> Any:
        weight, bias = self._layer.weight, self._layer.bias
        outputs, inputs = weight.shape[::-1] if self._is_transposed else weight.shape
        is_small = x.shape[-1] == inputs and 0 < x.numel() <= MOST_ROWS * inputs
        has_no_odd_bias = bias is None or (
            _is_plain(bias) and bias.shape == (outputs,) and bias.is_contiguous()
        )
        is_plain = (
            is_small
            and has_no_odd_bias
            and _is_plain(x)
            and _is_plain(weight)
            and weight.is_contiguous()
        )
        if not is_plain or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
            return self._usual(x)
        if self.copy and self.copy.holds(weight):
            weight = self.copy.values
        x, y = x.contiguous(), x.new_empty((*x.shape[:-1], outputs))
        pointers = (
            x.data_ptr(),
            _address(weight),
            0 if bias is None else bias.data_ptr(),
            y.data_ptr(),
        )
        variant, sizes = int(weight.dtype is torch.bfloat16), (x.numel() // inputs, outputs, inputs)
        _matvec()([variant, *pointers, *sizes, self._is_transposed], torch.get_num_threads())
        return y


class FastLinears:
    """Inside `with` it, and under torch.no_grad(), small batches of tokens use matvec.cpp.

    With `narrow`, weights that bfloat16 holds exactly are read from such a copy, at half the bytes.
    The copies are made on entry, and one is no longer used once its weight has changed.
    """

    def __init__(self, model: torch.nn.Module, *, narrow: bool = True) -> None:
        self._model, self._narrow = model, narrow
        self._blocks: list[dict[Any, _FastForward]] = []
        self._layers()
        _matvec()

    def _layers(self) -> list[Any]:
        linear: list[Any] = [
            m for m in self._model.modules() if type(m) in (torch.nn.Linear, Conv1D)
        ]
        if not (layers := [layer for layer in linear if _is_plain(layer.weight)]):
            raise ValueError("The model has no float32 linear layer on the CPU. Use model.float()")
        return layers

    def __enter__(self) -> "FastLinears":
        self._blocks.append({layer: _FastForward(layer, self._narrow) for layer in self._layers()})
        for layer, forward in self._blocks[-1].items():
            layer.forward = forward
        return self

    def __exit__(self, *error: object) -> None:
        for layer, forward in self._blocks.pop().items():
            del layer.forward
            if forward.replaced:
                layer.forward = forward.replaced
            if forward.copy:
                forward.copy.release()
                forward.copy = None
