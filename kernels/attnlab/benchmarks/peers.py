"""Every way that we know to call torch's and ONNX Runtime's attention. Each gives an HND result.

Whatever a peer would like done to its inputs is done here, beforehand, and is not timed.
"""

import contextlib
import importlib.util
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from attnlab.oracles.attention import visible_keys
from attnlab.timing.harness import Call

FOLDED = "each group as queries"


def onnx_version() -> str | None:
    if all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        return str(importlib.import_module("onnxruntime").__version__)
    return None


def torch_ways(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, window: int | None = None
) -> dict[str, Call]:
    """`causal` is from the bottom right, for which torch needs a mask unless the lengths agree."""
    (b, hq, lq, d), (_, hkv, lk, _) = q.shape, k.shape
    group, mask = hq // hkv, None
    if causal and (window or 1 < lq != lk):
        mask = _additive(lq, lk, window).to(q.dtype)
    is_causal = causal and mask is None and lq > 1
    attend = partial(
        scaled_dot_product_attention, attn_mask=mask, is_causal=is_causal, enable_gqa=group > 1
    )
    ways: dict[str, Call] = {"HND": partial(attend, q, k, v)}
    ways["NHD"] = partial(attend, *(_nhd(x).transpose(1, 2) for x in (q, k, v)))
    if group > 1:
        ways["KV heads repeated"] = partial(attend, q, *_repeated(k, v, group))
    if group > 1 and not is_causal:  # torch shares no reads within a group, unless it is told so
        queries, rows = q.reshape(b, hkv, -1, d), None if mask is None else mask.repeat(group, 1)
        ways[FOLDED] = lambda: scaled_dot_product_attention(queries, k, v, rows).reshape(
            b, hq, lq, -1
        )
    return ways


def _additive(lq: int, lk: int, window: int | None) -> torch.Tensor:
    visible = torch.from_numpy(visible_keys(lq, lk, "bottom_right", window))
    return torch.where(visible, 0.0, -torch.inf)


def torch_backward_ways(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, d_out: torch.Tensor, causal: bool
) -> dict[str, Call]:
    """With KV heads repeated, autograd adds up each group's gradients, and that is timed."""
    ways: dict[str, Call] = {}
    for way, forward in torch_ways(q, k, v, causal).items():
        # Stopping at the copies spares torch the way back from their layout.
        leaves = forward.args if way == "NHD" else (q, k, v)  # type: ignore[attr-defined]
        out = forward()
        gradient = torch.empty_like(out).copy_(d_out)
        ways[way] = partial(torch.autograd.grad, out, leaves, gradient, retain_graph=True)
    return ways


def _nhd(x: torch.Tensor) -> torch.Tensor:
    return x.transpose(1, 2).contiguous()


def _repeated(k: torch.Tensor, v: torch.Tensor, group: int) -> list[torch.Tensor]:
    return [x.repeat_interleave(group, 1) for x in (k, v)]


def _onnx_call(
    operator: str, inputs: dict[str, Any], outputs: int = 1, gap: int = 0, **attributes: Any
) -> Call:
    """A model of one operator. `gap` optional inputs are left out after the first three."""
    import onnxruntime
    from onnx import helper

    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    names, results = list(arrays), [f"out{n}" for n in range(outputs)]
    domain = "" if operator == "Attention" else "com.microsoft"
    wired = [*names[:3], *[""] * gap, *names[3:]]
    node = helper.make_node(operator, wired, results, domain=domain, **attributes)
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in arrays.items()}
    graph = helper.make_graph(
        [node],
        operator,
        [helper.make_tensor_value_info(n, types[n], arrays[n].shape) for n in names],
        [helper.make_tensor_value_info(n, types["q"], None) for n in results],
    )
    versions = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda: torch.from_numpy(session.run(results[:1], arrays)[0])


def onnx_ways(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> dict[str, Call]:
    """Those of its three operators that take these float32 tensors, if it is installed."""
    if q.dtype != torch.float32 or not onnx_version():
        return {}
    (b, hq, _, _), (_, hkv, lk, _) = q.shape, k.shape
    ways = {}

    def add(operator: str, inputs: dict[str, Any], *counts: int, **attributes: Any) -> None:
        # They refuse some head sizes, and old versions lack some. Their errors share no base.
        with contextlib.suppress(Exception):
            call = _onnx_call(operator, inputs, *counts, **attributes)
            is_hnd = call().ndim == 4
            ways[operator] = (
                call if is_hnd else lambda: call().unflatten(2, (hq, -1)).transpose(1, 2)
            )

    add("Attention", {"q": q, "k": k, "v": v}, is_causal=int(causal))
    flat = {name: _nhd(x).flatten(2) for name, x in zip("qkv", (q, k, v), strict=True)}
    by_head = {**flat, **dict(zip("kv", _repeated(k, v, hq // hkv), strict=True))}
    add("MultiHeadAttention", by_head, num_heads=hq, unidirectional=int(causal))
    if causal:
        lengths = {"last": torch.full((b,), lk - 1).int(), "total": torch.tensor([lk]).int()}
        add("GroupQueryAttention", flat | lengths, 3, 2, num_heads=hq, kv_num_heads=hkv)
    return ways
