"""Refuses bad arguments by name, before any native code reads through them."""

import numbers

import torch

DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def check_tensor(name: str, tensor: object) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    if tensor.device.type not in ("cpu", "cuda"):
        where = "the kernels run on the CPU and on CUDA GPUs"
        raise ValueError(f"{name} is on {tensor.device}, but {where}. Use .cpu()")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not a sparse or nested one")


def refuse_gradient(function: str, other: str = "", **tensors: torch.Tensor) -> None:
    """`other` names what does have a backward pass."""
    for name, tensor in tensors.items():
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} needs a gradient, but {function} has no backward pass. "
                f"Use {other + ', ' if other else ''}torch.no_grad() or .detach()"
            )


def check_cpu_tensor(name: str, tensor: torch.Tensor, function: str) -> None:
    check_tensor(name, tensor)
    refuse_gradient(function, "", **{name: tensor})
    _refuse_gpu(name, tensor, function)


def _refuse_gpu(name: str, tensor: torch.Tensor, function: str) -> None:
    if tensor.is_cuda:
        raise ValueError(
            f"{name} is on {tensor.device}, but {function} runs on the CPU. Use .cpu()"
        )


def check_float(name: str, tensor: torch.Tensor, takes_float64: bool = False) -> None:
    if tensor.dtype not in DTYPES and not (takes_float64 and tensor.dtype == torch.float64):
        raise TypeError(f"{name} must be float32, float16 or bfloat16, not {tensor.dtype}")


def check_layout(layout: str) -> None:
    if layout not in ("HND", "NHD"):
        raise ValueError(f"layout must be 'HND' or 'NHD', not {layout!r}")


def check_cache_dtype(q: torch.Tensor, **caches: torch.Tensor) -> None:
    """One dtype for all of them: that of q, or any beside a float32 q."""
    (first_name, first), *others = caches.items()
    if first.dtype != q.dtype and q.dtype != torch.float32:
        raise TypeError(
            f"{first_name} must have the dtype of q, {q.dtype}, not {first.dtype}. "
            "Only a float32 q goes with a cache of another type"
        )
    for name, tensor in others:
        if tensor.dtype != first.dtype:
            wanted = f"the dtype of {first_name}, {first.dtype}"
            raise TypeError(f"{name} must have {wanted}, not {tensor.dtype}")


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def checked_window(window: int | None, causal: bool | str) -> int | None:
    """As a number that fits in 64 bits."""
    if window is None:
        return None
    if not causal:
        raise ValueError("window needs a causal form. Add causal=True or causal='bottom_right'")
    return min(whole_number("window", window, least=1), 2**62)


def check_broadcast(name: str, tensor: torch.Tensor, axes: str, target: list[int]) -> None:
    pairs = zip(reversed(tensor.shape), reversed(target), strict=False)
    if tensor.ndim > len(target) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(f"{name} must broadcast to {axes} = {target}, not {list(tensor.shape)}")


def as_hnd(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    layout: str,
    *,
    narrow_cache: bool = False,
    takes_float64: bool = False,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Checks q, k and v, and returns views of them as [B, H, L, D]."""
    check_layout(layout)
    axes = "[B, H, L, D]" if layout == "HND" else "[B, L, H, D]"
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_tensor(name, tensor)
        if tensor.device != q.device:
            raise ValueError(f"{name} is on {tensor.device} and q on {q.device}. Move one of them")
        if tensor.ndim != 4:
            raise ValueError(f"{name} must have 4 axes, {axes}, not shape {list(tensor.shape)}")
        check_float(name, tensor, takes_float64)
        if tensor.dtype != q.dtype and not narrow_cache:
            raise TypeError(f"{name} must have the dtype of q, {q.dtype}, not {tensor.dtype}")
    check_cache_dtype(q, k=k, v=v)
    given = q, k, v
    if layout == "NHD":
        q, k, v = (tensor.transpose(1, 2) for tensor in given)

    if problem := _mismatch(q, k, v):
        raise ValueError(f"{problem}: {_shapes(*given)}, read as {axes} (layout={layout!r})")
    return q, k, v


def _mismatch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> str | None:
    (b, hq, _, d), (_, hkv, _, _) = q.shape, k.shape
    if k.shape[0] != b or k.shape[3] != d:
        return "k must have the batch size B and the head size D of q"
    if v.shape[:3] != k.shape[:3]:
        return "v must have the batch size, the heads and the length of k"
    if hkv == 0 or hq % hkv:
        return f"the {hkv} heads of k and v must divide the {hq} heads of q"
    return "q and k must have a head size D of at least 1" if d == 0 else None


def _shapes(*qkv: torch.Tensor) -> str:
    return ", ".join(f"{name} is {list(x.shape)}" for name, x in zip("qkv", qkv, strict=True))


def check_packed(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    axes = "[total, H, D]"
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        check_tensor(name, tensor)
        _refuse_gpu(name, tensor, "varlen_attention")
        if tensor.ndim != 3:
            raise ValueError(f"{name} must have 3 axes, {axes}, not shape {list(tensor.shape)}")
    if problem := _mismatch(*(x.transpose(0, 1)[None] for x in (q, k, v))):
        raise ValueError(f"{problem}: {_shapes(q, k, v)}, read as {axes}")


def check_mask(mask: torch.Tensor, q: torch.Tensor, k: torch.Tensor) -> None:
    check_tensor("mask", mask)
    if mask.device != q.device:
        raise ValueError(f"mask is on {mask.device} and q on {q.device}. Move one of them")
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise TypeError(f"mask must be boolean (True keeps) or additive floats, not {mask.dtype}")
    check_broadcast("mask", mask, "[B, Hq, Lq, Lk]", [*q.shape[:3], k.shape[2]])
