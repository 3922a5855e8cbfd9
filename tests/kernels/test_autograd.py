"""`attention` among torch's own tools, and the oracles' gradients."""

import io
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import attnlab
from attnlab import training
from attnlab.library.operators import attention_operator, backward_operator
from attnlab.oracles.attention import attention_gradients, attention_parts
from attnlab.running.arguments import Options
from tests.kernels.tensors import as_hnd, problems
from tests.support import run_python


def leaves(lq=5, lk=7, dtype=torch.float32):
    generator = torch.Generator().manual_seed(lq)
    shapes = (2, 4, lq, 8), (2, 2, lk, 8), (2, 2, lk, 3)
    return [torch.randn(s, generator=generator).to(dtype).requires_grad_() for s in shapes]


def both_passes(function, qkv):
    out = function(*qkv)
    return out, *torch.autograd.grad(out.square().sum(), qkv)


@given(problem=problems())
@settings(max_examples=25)
def test_both_oracles_have_the_gradients_of_torchs_attention_in_float64(problem):
    qkv, options, (_, _, lq, lk) = problem
    qkv = [x.double().requires_grad_() for x in as_hnd(qkv, options.pop("layout"))]
    diagonal = {False: lk, "bottom_right": lk - lq}.get(options["causal"], 0)
    theirs = partial(
        torch.nn.functional.scaled_dot_product_attention,
        attn_mask=torch.ones(lq, lk, dtype=torch.bool).tril(diagonal),
        scale=options["scale"],
        enable_gqa=True,
    )
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = both_passes(theirs, qkv)
    torch.testing.assert_close(
        both_passes(partial(attnlab.attention_oracle, **options), qkv), expected
    )

    q, k, v = (x.detach().numpy() for x in qkv)
    out, probs, _ = attention_parts(q, k, v, **options)
    scale = Options(options["scale"]).scale_for(q.shape[3])
    found = out, *attention_gradients(q, k, v, probs, 2 * out, scale)
    for own, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, right.detach(), atol=1e-9)


def test_the_oracles_log_sum_exp_passes_gradcheck():
    attend = partial(attnlab.attention_oracle, causal=True, return_lse=True)
    assert torch.autograd.gradcheck(attend, leaves(3, 2, torch.float64), fast_mode=True)


def test_no_matrix_of_scores_is_saved():
    saved, qkv = [], leaves(100, 120)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        outputs = attnlab.attention(*qkv, causal=True, return_lse=True)
    assert [x.data_ptr() for x in saved] == [x.data_ptr() for x in (*qkv, *outputs)]


def test_an_input_that_has_changed_since_the_forward_pass_is_noticed():
    q, k, v = leaves()
    out = attnlab.attention(q, k := k * 1, v)
    k.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        out.sum().backward()


@pytest.mark.slow
@pytest.mark.parametrize(
    "lq, dtype, more",
    [
        (5, torch.float32, {}),
        (1, torch.bfloat16, {"causal": "bottom_right", "mask": torch.arange(7) > 1}),
        (5, torch.float32, {"layout": "NHD", "scale": -0.5}),
    ],
)
def test_opcheck(lq, dtype, more):
    layout = more.get("layout", "HND")
    qkv = [x.detach().requires_grad_() for x in as_hnd(leaves(lq, dtype=dtype), layout)]
    assert set(torch.library.opcheck(attention_operator, qkv, more).values()) == {"SUCCESS"}
    qkv = [x.detach() for x in qkv]
    out, lse = attention_operator(*qkv, **more)
    rest = more.get("mask"), None, out, lse, more.get("causal"), more.get("scale"), layout, None
    assert set(torch.library.opcheck(backward_operator, (out, lse, *qkv, *rest)).values()) == {
        "SUCCESS"
    }


def test_the_operators_check_their_own_arguments():
    q, k, v = (x.detach() for x in leaves())
    with pytest.raises(ValueError, match="v must have the batch size"):
        torch.ops.attnlab.attention(q, k, v[:, :, :3])
    with pytest.raises(ValueError, match="impl='flash' has no backward pass"):
        torch.ops.attnlab.attention(*leaves(), impl="flash")
    out, lse = torch.ops.attnlab.attention(q, k, v)
    with pytest.raises(ValueError, match=r"lse must be \[2, 4, 5\] of torch.float32"):
        backward_operator(out, None, q, k, v, None, None, out, lse[:1], None, None, "HND", None)


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        mask = torch.arange(k.shape[2]) != 1
        out, lse = attnlab.attention(2 * q, k, v, causal=True, mask=mask, return_lse=True)
        ends = [torch.arange(2) * x.shape[2] for x in (q, k)]
        packed = (x[0].transpose(0, 1) for x in (q, k, v))
        near = attnlab.varlen_attention(*packed, *ends, causal=True, window=2).transpose(0, 1)
        return out * lse[..., None] + attnlab.attention(q, k, v, scale=0.25) + near


@pytest.mark.slow
def test_compile_and_export_with_any_lengths():
    compiled = torch.compile(Model(), fullgraph=True, dynamic=True, backend="aot_eager")
    queries, keys = torch.export.Dim("Lq"), torch.export.Dim("Lk")
    lengths = {2: queries}, {2: keys}, {2: keys}
    program = torch.export.export(Model(), tuple(leaves()), dynamic_shapes=lengths)
    torch.export.save(program, file := io.BytesIO())
    for qkv in (leaves(), leaves(11, 6)):
        for function in (compiled, torch.export.load(io.BytesIO(file.getvalue())).module()):
            torch.testing.assert_close(both_passes(function, qkv), both_passes(Model(), qkv))


@pytest.mark.slow
def test_the_first_call_of_a_process_may_be_a_compiled_one():
    script = """if True:
        import attnlab, torch
        @torch.compile(fullgraph=True)
        def attend(x):
            teaching = attnlab.attention(*[x.detach()] * 3, impl="flash", tile_k=2)
            return attnlab.attention(x, x, x, layout="NHD"), teaching
        x = torch.ones(2, 3, 4, 5).transpose(1, 2).requires_grad_()
        out, teaching = attend(x)
        out.backward(torch.ones_like(out))
        print(all(torch.allclose(y, x) for y in (out, teaching, x.grad)))"""
    result = run_python("-c", script)
    assert result.stdout.split() == ["True"], result.stderr


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_whatever_records_a_call_records_the_operator():
    def attend(q, k, v):
        return attnlab.attention(q, k, v)

    qkv = [x.detach() for x in leaves()]
    others = [x + 1 for x in qkv]
    expected = attend(*others)  # so there is a plan, which would go unseen
    for recorded in (make_fx(attend)(*qkv), torch.jit.trace(attend, qkv)):
        assert torch.equal(recorded(*others), expected)
    again = partial(checkpoint, attend, use_reentrant=False)
    torch.testing.assert_close(both_passes(again, leaves()), both_passes(attend, leaves()))


def test_autocast():
    q, k, v = qkv = leaves()
    narrow = both_passes(lambda *x: attnlab.attention(*(y.bfloat16() for y in x)), qkv)
    with torch.autocast("cpu", torch.bfloat16):
        found = both_passes(lambda q, k, v: attnlab.attention(q, k, v.bfloat16()), qkv)
        with torch.no_grad():
            assert attnlab.attention(q, k, v).dtype == torch.bfloat16
            assert attnlab.attention(q, k.bfloat16(), v, impl="flash").dtype == torch.float32
    torch.testing.assert_close(found, narrow, atol=0, rtol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_derivatives_are_refused_by_name():
    q, k, v = leaves()
    (dq,) = torch.autograd.grad(attnlab.attention(q, k, v).sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (dq.square().sum() + q.sum()).backward()
    q, k, v = q.detach(), k.detach(), v.detach()
    attnlab.attention(q, k, v)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="no forward-mode derivative"):
        attnlab.attention(forward_ad.make_dual(q, q), k, v)


@pytest.mark.parametrize("which", range(3))
def test_functions_without_a_backward_pass_say_so(which):
    qkv = [x if n == which else x.detach() for n, x in enumerate(leaves(1))]
    with pytest.raises(ValueError, match="but sparq has no backward pass"):
        attnlab.sparq(*qkv, r=1, top_k=1)
    with pytest.raises(ValueError, match="but block_sparse_attention has no backward pass"):
        attnlab.block_sparse_attention(*qkv, torch.tensor(True), block_q=1, block_k=1)


def test_a_kernel_takes_tensors_that_need_a_gradient_inside_a_function_only():
    code = "void twice(View1<const float> x, View1<float> y) { y(0) = 2 * x(0); }"
    kernel, x = attnlab.Kernel("twice", code), torch.ones(1, requires_grad=True)

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            kernel(x, y := torch.empty(1))
            return y

        backward = forward

    y = Twice.apply(x)
    y.backward(3 * y)
    assert (y.item(), x.grad.item()) == (2, 12)
    with pytest.raises(ValueError, match=r"x needs a gradient.*autograd\.Function"):
        kernel(x, torch.empty(1))


def test_fifty_steps_of_the_small_gpt_give_torchs_losses():
    corpus = training.python_manual()
    ours, theirs = (
        training.CharGPT(attend, corpus)
        for attend in (partial(attnlab.attention, causal=True), training.torch_attention)
    )
    losses, expected = (list(islice(model.steps(batch=4), 50)) for model in (ours, theirs))
    assert losses == pytest.approx(expected, abs=1e-4)
    assert losses[-1] < losses[0] - 1
    assert ours.write("The ", 20) == theirs.write("The ", 20)
    with pytest.raises(ValueError, match="prompt must be one or more of the characters"):
        ours.write("é")
