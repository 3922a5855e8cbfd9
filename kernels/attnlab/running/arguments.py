"""Checks Python arguments against a signature, and packs them as entry.h reads them."""

import math
import numbers
import operator
import struct
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from attnlab.running.signature import CType, Kind, Signature

MAX_TILE = 2**30
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # NumPy has no such type, so this holds its bits
_BFLOAT16_NAME = str(BFLOAT16)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def causal_form(causal: object) -> str:
    """One of "none", "top_left" and "bottom_right"."""
    if isinstance(causal, bool | np.bool_):
        return "top_left" if causal else "none"
    if isinstance(causal, str) and causal in ("top_left", "bottom_right"):
        return causal
    raise ValueError(f"causal must be False, True, 'top_left' or 'bottom_right', not {causal!r}")


@dataclass(frozen=True)
class Options:
    """The C++ struct of that name. A scale of None means 1 / sqrt(D)."""

    scale: float | None = None
    causal: bool | str = False
    tile_q: int = 32
    tile_k: int = 32

    def __post_init__(self) -> None:
        causal_form(self.causal)
        if self.scale is not None:
            if not isinstance(self.scale, numbers.Real):
                raise TypeError(f"scale must be a number or None, not {type(self.scale).__name__}")
            if not abs(self.scale) <= _FLOAT32_MAX:
                raise ValueError(f"scale must be finite in float32, not {self.scale}")
        for name in ("tile_q", "tile_k"):
            size = getattr(self, name)
            if not isinstance(size, numbers.Integral):
                raise TypeError(f"{name} must be an integer, not {type(size).__name__}")
            if not 1 <= int(size) <= MAX_TILE:
                raise ValueError(f"{name} must be from 1 to 2**30, not {size}")

    def scale_for(self, head_size: int) -> float:
        return 1 / math.sqrt(max(head_size, 1)) if self.scale is None else float(self.scale)

    def words(self, head_size: int) -> list[int | float]:
        causal = ("none", "top_left", "bottom_right").index(causal_form(self.causal))
        return [self.scale_for(head_size), causal, int(self.tile_q), int(self.tile_k)]


@dataclass(frozen=True)
class Strided:
    """Values, and the strides (in elements) at which the kernel is to find them."""

    values: np.ndarray
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> "Strided":
        return cls(array, tuple(stride // array.itemsize for stride in array.strides))


Value = Strided | Options | int | float


def _positional(signature: Signature) -> list[str]:
    supplied = (Kind.OPTIONS, Kind.STREAM)
    return [name for name, ctype in signature.parameters.items() if ctype.kind not in supplied]


def _dtype_name(value: Any) -> str:
    array = value.values if isinstance(value, Strided) else value
    name = str(getattr(array, "dtype", "")).removeprefix("torch.")
    return "bfloat16" if name == _BFLOAT16_NAME else name


def choose(variants: Sequence[Signature], given: Sequence[Any]) -> Signature:
    """The instance of a template whose tensors have the dtypes given."""

    def dtypes(signature: Signature) -> dict[int, str]:
        types = enumerate(signature.parameters[name] for name in _positional(signature))
        return {at: ctype.dtype for at, ctype in types if ctype.is_tensor and ctype.is_supported}

    def misfits(signature: Signature) -> list[bool]:
        wanted = dtypes(signature)
        return [_dtype_name(value) != wanted[at] for at, value in enumerate(given) if at in wanted]

    best = min(variants, key=misfits)
    if len(variants) > 1 and any(misfits(best)[:1]):
        first = min(dtypes(best))
        known = " or ".join(dict.fromkeys(dtypes(variant)[first] for variant in variants))
        found = _dtype_name(given[first]) or type(given[first]).__name__
        raise TypeError(f"{_positional(best)[first]} must be a tensor of {known}, not {found}")
    return best


def bind(
    signature: Signature, given: Sequence[Any], options: Mapping[str, Any]
) -> dict[str, Value]:
    """Tensors and numbers go by position; keywords fill the Options parameter."""
    types = {signature.function: signature.result, **signature.parameters}
    for name, ctype in types.items():
        if not ctype.is_supported or (ctype is signature.result and ctype.is_tensor):
            raise TypeError(
                f"Python cannot pass {name} of {signature}. Parameters may be View1 to View4, "
                "pointers, const std::vector&, Options, float, double, int, int64_t or bool; "
                "results are numbers."
            )
    positional = _positional(signature)
    takes_options = any(ctype.kind == Kind.OPTIONS for ctype in signature.parameters.values())
    keywords = [field.name for field in fields(Options)] if takes_options else []
    if len(given) != len(positional):
        wanted = f"{len(positional)} arguments ({', '.join(positional)})"
        raise TypeError(f"{signature.function} takes {wanted}, but was given {len(given)}")
    if unknown := sorted(set(options) - set(keywords)):
        known = f"its options are {', '.join(keywords)}" if keywords else "it takes no Options"
        raise TypeError(f"{signature.function} has no option {unknown[0]!r}: {known}")
    values = dict(zip(positional, given, strict=True))
    supplied: dict[Kind, Value] = {Kind.OPTIONS: Options(**options), Kind.STREAM: 0}
    return {
        name: _convert(name, ctype, values[name]) if name in values else supplied[ctype.kind]
        for name, ctype in signature.parameters.items()
    }


def _convert(name: str, ctype: CType, value: Any) -> Value:
    if ctype.is_tensor:
        return _convert_tensor(name, ctype, value)
    try:
        if ctype.dtype.startswith("float") and not isinstance(value, str):
            return float(value)
        number = operator.index(value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be one {ctype}, not {type(value).__name__}") from None
    if (
        ctype.dtype != "bool"
        and not np.iinfo(ctype.dtype).min <= number <= np.iinfo(ctype.dtype).max
    ):
        raise ValueError(f"{name} is {number}, which does not fit in {ctype}")
    return number


def _convert_tensor(name: str, ctype: CType, value: Any) -> Strided:
    array: Any = value.values if isinstance(value, Strided) else value
    if not isinstance(array, np.ndarray) and not hasattr(array, "requires_grad"):
        raise TypeError(f"{name} must be a torch tensor, not {type(value).__name__}")
    if _dtype_name(array) != ctype.dtype:
        problem = f"{name} is a {ctype}, so it must hold {ctype.dtype}, not {array.dtype}"
        raise TypeError(f"{problem}. Convert it with .to(torch.{ctype.dtype})")
    if array.ndim != ctype.rank if ctype.is_view else array.ndim > 4:
        axes = ctype.rank if ctype.is_view else "at most 4"
        raise ValueError(f"{name} is a {ctype}, so it needs {axes} axes, not {list(array.shape)}")
    if not isinstance(array, np.ndarray):
        if array.device.type != "cpu":
            raise ValueError(f"{name} is on {array.device}. Move it with .cpu()")
        if array.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError(
                f"{name} needs a gradient, and autograd cannot see into a kernel. Call it inside "
                "a torch.autograd.Function, as lesson 15 does, or use .detach()"
            )
        array = array.detach().resolve_neg()
        if ctype.dtype == "bfloat16":  # NumPy has no such type, and only the bits matter here
            array = array.view(sys.modules["torch"].int16)
        array = array.numpy()
    if ctype.kind == Kind.VECTOR:
        return Strided.of(array.flatten())
    if ctype.is_writable and not array.flags.writeable:
        raise ValueError(f"{name} is an output, but the array is read-only. Pass a copy")
    return value if isinstance(value, Strided) else Strided.of(array)


def pack(signature: Signature, values: Mapping[str, Value], addresses: Mapping[str, int]) -> bytes:
    """`addresses` says where the kernel will find each tensor's first element."""
    shapes = [value.values.shape for value in values.values() if isinstance(value, Strided)]
    head_size = shapes[0][-1] if shapes and shapes[0] else 1
    words: list[int | float] = [] if signature.variant is None else [signature.variant]
    for name, value in values.items():
        if isinstance(value, Strided):
            words.append(addresses[name])
            if signature.parameters[name].is_view:
                words += [*value.values.shape, *value.strides]
            elif signature.parameters[name].kind == Kind.VECTOR:
                words.append(value.values.size)
        else:
            words += value.words(head_size) if isinstance(value, Options) else [value]
    return pack_words(words)


def pack_words(words: Sequence[int | float]) -> bytes:
    return struct.pack("".join(["d" if isinstance(word, float) else "q" for word in words]), *words)


def unpack_result(signature: Signature, word: bytes) -> int | float | None:
    if signature.result.kind == Kind.VOID:
        return None
    code = {"float32": "d", "float64": "d", "bool": "?"}.get(signature.result.dtype, "q")
    number: int | float = struct.unpack_from(code, word)[0]
    return number
