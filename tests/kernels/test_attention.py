import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import attnlab
from attnlab.building.toolchain import find_toolchain
from attnlab.library import teaching
from tests.kernels.tensors import TOLERANCE, assert_close, noise, problems, with_a_window
from tests.support import run_python

IMPLS = ["naive", "blocked", "fused", "flash", "simd", "auto"]


@pytest.mark.parametrize("impl", IMPLS)
@settings(max_examples=60)
@given(problem=problems(), tile_q=st.integers(1, 70), tile_k=st.integers(1, 70))
def test_every_impl_matches_the_oracle(impl, problem, tile_q, tile_k):
    qkv, options, _ = problem
    before = [tensor.clone() for tensor in qkv]
    tiles = {"tile_q": tile_q, "tile_k": tile_k} if impl in ("blocked", "flash") else {}
    result = attnlab.attention(*qkv, impl=impl, **options, **tiles)
    assert_close(result, attnlab.attention_oracle(*qkv, **options))
    assert result.is_contiguous()
    assert all(map(torch.equal, qkv, before))


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=40)
@given(data=st.data())
def test_auto_takes_masks_and_16_bit_types_and_returns_the_lse(dtype, data):
    qkv, options, full = data.draw(problems(dtype))
    shape = [data.draw(st.sampled_from([1, size])) for size in full][data.draw(st.integers(0, 4)) :]
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    masks = [None, noise > 0, noise, noise.masked_fill(noise < 0, -math.inf)]
    options = with_a_window(data, options)
    options |= {"mask": masks[data.draw(st.integers(0, 3))], "return_lse": True}
    out, lse = attnlab.attention(*qkv, **options)
    expected_out, expected_lse = attnlab.attention_oracle(*qkv, **options)
    assert_close(out, expected_out, dtype)
    assert_close(lse, expected_lse)


@given(problem=problems())
@settings(max_examples=25)
def test_the_oracle_agrees_with_torch_in_float64(problem):
    qkv, options, (_, _, lq, lk) = problem
    q, k, v = ((t.transpose(1, 2) if options["layout"] == "NHD" else t).double() for t in qkv)
    diagonal = {False: lk, "bottom_right": lk - lq}.get(options["causal"], 0)
    keep = torch.ones(lq, lk, dtype=torch.bool).tril(diagonal)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, keep, scale=options["scale"], enable_gqa=True
        )
    ours = attnlab.attention_oracle(q.float(), k.float(), v.float(), **{**options, "layout": "HND"})
    torch.testing.assert_close(ours, expected)


def heads(*rows):
    return torch.tensor(rows, dtype=torch.float32).reshape(1, len(rows), len(rows[0]), -1)


NAN, INF = math.nan, math.inf
SMALL_CASES = {
    "large score": ([[89]], [[1]], [[1]], {}, [1]),
    "small score": ([[-104]], [[1]], [[1]], {}, [1]),
    "large sum": ([[88]], [[1, 1, 1]], [[1, 1, 1]], {}, [1]),
    "first tile underflows": ([[1]], [[-104, 0]], [[1, 2]], {}, [2]),
    "largest floats": ([[1, -1]], [[3.4e38, -3.4e38]], [[1, 2]], {}, [1, 2]),
    "second head": ([[1], [1]], [[1, 0], [0, 0]], [[1, 0], [1, 0]], {}, [0.73106, 0.5]),
    "ragged": ([[0]], [[0, 0, 0]], [[1, 1, 1]], {}, [1]),
    "scale": ([[(1, 0)]], [[(1, 0), (0, 0)]], [[1, 0]], {}, [0.66976]),
    "negative scale": ([[1]], [[1, 2]], [[1, 2]], {"scale": -1}, [1.26894]),
    "zero scale": ([[1, 1]], [[1, 2]], [[1, 2]], {"scale": 0, "causal": True}, [1, 1.5]),
    "top left": ([[0, 0]], [[0, 0, 0]], [[1, 2, 3]], {"causal": True}, [1, 1.5]),
    "bottom right": ([[0, 0]], [[0, 0, 0]], [[1, 2, 3]], {"causal": "bottom_right"}, [1.5, 2]),
    "no key seen": ([[0, 0]], [[0]], [[7]], {"causal": "bottom_right"}, [0, 7]),
    "gqa": ([[0]] * 4, [[0], [0]], [[1], [2]], {}, [1, 1, 2, 2]),
    "NaN in q": ([[NAN, 0]], [[0, 0]], [[1, 3]], {}, [NAN, 2]),
    "NaN in k": ([[1, 1]], [[0, NAN]], [[1, 3]], {"causal": True}, [1, NAN]),
    "NaN in the first k": ([[1]], [[NAN, 0]], [[1, 3]], {}, [NAN]),
    "NaN in v": ([[1, 1]], [[0, -500]], [[1, NAN]], {"causal": True}, [1, NAN]),
    "infinite q": ([[INF, -INF]], [[-1, -2]], [[1, 3]], {}, [0, NAN]),
    "infinite first k": ([[1]], [[-INF, -INF, 0]], [[1, 3, 5]], {}, [5]),
    "every k infinite": ([[1]], [[-INF, -INF]], [[1, 3]], {}, [0]),
    "scores overflow": ([[1e30, -1e30]], [[1e30, 2e30]], [[1, 3]], {}, [3, 1]),
    "only the dot overflows": (
        [[2.0**64]],
        [[-(2.0**64), 0]],
        [[1, 0]],
        {"scale": 2.0**-128},
        [0.26894],
    ),
    "overflows cancel": (
        [[(2.0**70, 2.0**70)]],
        [[(-(2.0**70), 2.0**70), (0, 0)]],
        [[1, 3]],
        {},
        [2],
    ),
}


@pytest.mark.parametrize("impl", IMPLS)
def test_small_cases_worked_on_paper(impl):
    for name, (q, k, v, options, expected) in SMALL_CASES.items():
        for tile in (1, 2):
            tiles = {"tile_q": tile, "tile_k": tile} if impl in ("blocked", "flash") else {}
            out = attnlab.attention(heads(*q), heads(*k), heads(*v), impl=impl, **options, **tiles)
            assert out.flatten().tolist() == pytest.approx(expected, abs=1e-5, nan_ok=True), name


@pytest.mark.parametrize("impl", ["cuda", "cuda_mma"])
def test_infinite_and_overflowing_scores_on_the_emulator(impl):
    for name in ("infinite q", "infinite first k", "every k infinite", "scores overflow"):
        *qkv, _, expected = SMALL_CASES[name]
        q, k, v = (heads(*x).bfloat16().repeat(1, 1, 1, 64) for x in qkv)
        out = attnlab.attention(q, k, v, impl=impl)[0, 0, :, 0]
        assert out.tolist() == pytest.approx(expected, nan_ok=True), name


@pytest.mark.parametrize("impl", IMPLS)
@pytest.mark.parametrize("lq", [1, 40])
def test_values_as_large_as_a_float_can_be(impl, lq):
    q, k = noise(1, 2, lq, 8), noise(1, 1, 700, 8, seed=1)
    v = torch.full_like(k, torch.finfo().max)
    assert_close(attnlab.attention(q, k, v, impl=impl), attnlab.attention_oracle(q, k, v))


@pytest.mark.parametrize("lq", [1, 40])
def test_a_finite_mask_hides_nothing_however_low(lq):
    q, k, v = heads([1e18] * lq), heads([-1e20, -2e20]), heads([1, 3])
    for low in (torch.tensor(torch.finfo().min), torch.tensor(-1e300, dtype=torch.float64)):
        assert (attnlab.attention(0 * q, k, v, mask=low) == 2).all()
    assert (attnlab.attention(q, k, v, mask=torch.tensor(-3e38)) == 1).all()


@pytest.mark.parametrize("impl", ["naive", "flash"])
@settings(max_examples=40)
@given(problem=problems(), most=st.integers(100, 10_000))
def test_a_long_call_of_a_teaching_kernel_goes_in_slices(impl, problem, most):
    qkv, options, _ = problem
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(teaching, "_MOST_WORK", 30 * most)
        result = attnlab.attention(*qkv, impl=impl, **options)
    assert_close(result, attnlab.attention_oracle(*qkv, **options))


def test_half_precision_is_accumulated_in_float():
    zeros = torch.zeros(1, 1, 128, 1, dtype=torch.float16)
    assert attnlab.attention(zeros[:, :, :1], zeros, zeros + 1024).item() == 1024


def test_a_masked_nan_stays_out():
    q, k, v = heads([1]), heads([0, NAN]), heads([5, NAN])
    assert attnlab.attention(q, k, v, mask=torch.tensor([True, False])).item() == 5


@pytest.mark.parametrize("size", [1, 1e6, 1e10])
def test_a_hidden_nan_changes_nothing_however_large_the_scores(size):
    q, k = torch.randn(2, 1, 1, 20, 64, generator=torch.Generator().manual_seed(0))
    v = heads([1] * 19 + [NAN])
    assert_close(
        attnlab.attention(size * q, k, v, mask=torch.arange(20) < 19), torch.ones_like(v).double()
    )


def test_offsets_that_would_wrap_round_are_refused():
    one = torch.ones(1, 1, 1, 1)
    with pytest.raises(MemoryError):
        attnlab.attention(*[one.expand(1, 1, 1, 2**62)] * 2, one, impl="simd")


@pytest.mark.parametrize("impl", IMPLS)
def test_offsets_past_2_to_the_31(impl, tmp_path):
    size = 2**31 + 64
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(4 * size)
    storage = torch.from_file(str(tmp_path / "sparse"), shared=True, size=size)
    kv = storage.as_strided((1, 1, 3, 4), (0, 0, 2**30 + 8, 1))
    kv.copy_(torch.arange(12.0).reshape(kv.shape) / 10)
    q = torch.ones(1, 1, 2, 4)
    assert_close(attnlab.attention(q, kv, kv, impl=impl), attnlab.attention_oracle(q, kv, kv))
    (tmp_path / "sparse").unlink()


def test_calls_from_several_python_threads():
    inputs = [torch.randn(3, 1, 2, 100 + n, 16) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda qkv: attnlab.attention(*qkv), inputs))
    for qkv, result in zip(inputs, results, strict=True):
        assert_close(result, attnlab.attention_oracle(*qkv))


@pytest.mark.parametrize("causal", [False, "bottom_right"])
def test_a_long_group_is_cut_into_tasks_and_any_number_of_threads_agree(threads, causal):
    q, k, v = torch.randn(1, 3, 431, 17), *torch.randn(2, 1, 1, 333, 17)
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(attnlab.attention(q, k, v, causal=causal))
    assert_close(results[0], attnlab.attention_oracle(q, k, v, causal=causal))
    assert all(torch.equal(results[0], result) for result in results)


@pytest.mark.skipif(sys.platform != "linux" or find_toolchain().is_clang, reason="g++ on Linux")
def test_kernels_use_torchs_openmp_runtime_and_its_thread_count():
    script = """if True:
        import os, re, attnlab, torch
        x = torch.empty(1, 8, 256, 16)
        attnlab.attention(*[x[:, :1, :2]] * 3)
        def started(call):
            before = len(os.listdir("/proc/self/task"))
            call()
            return len(os.listdir("/proc/self/task")) - before
        torch.set_num_threads(5)
        ours, theirs = started(lambda: attnlab.attention(x, x, x)), started(torch.empty(10**6).exp)
        runtimes = set(re.findall(r"/.*/lib[gi]?omp.*", open("/proc/self/maps").read()))
        print(ours, theirs, len(runtimes))"""
    result = run_python("-c", script)
    assert result.stdout.split() == ["4", "0", "1"], result.stderr


@pytest.mark.parametrize("lq", [1, 5])
def test_a_remembered_call_serves_only_its_own_kind(lq):
    q, k, v = torch.randn(1, 5, lq, 5), *torch.randn(2, 1, 5, 5, 5)
    for qkv, options in [
        ((q, k, v), {}),
        ((q + 1, k + 1, v + 1), {}),
        ((q, k.mT, v), {}),
        ((q, k, torch._neg_view(v)), {}),
        ((q, k, v), {"causal": True}),
        ((q, k, v), {"causal": "bottom_right", "window": 2}),
        ((q, k, v), {"causal": "bottom_right", "window": 3}),
        ((q, k, v), {"scale": 2}),
        ((q, k, v), {"mask": torch.arange(5) < 2}),
        ((q, k, v), {}),
        (tuple(x.transpose(1, 2) for x in (q, k, v)), {"layout": "NHD"}),
    ] * 2:
        plain = [x.resolve_neg() for x in qkv]
        assert_close(
            attnlab.attention(*qkv, **options), attnlab.attention_oracle(*plain, **options)
        )
    with pytest.raises(ValueError, match="causal must be"):
        attnlab.attention(q, k, v, causal=1)
    with torch.no_grad():
        attnlab.attention(q.requires_grad_(), k, v)
        attnlab.attention(q.detach(), k.requires_grad_(), v)
    assert attnlab.attention(q, k, v).requires_grad
    assert attnlab.attention(q.detach(), k, v).requires_grad


X = torch.zeros(1, 2, 3, 4)
LEAF = X.clone().requires_grad_()


@pytest.mark.parametrize(
    "change, error, words",
    [
        ({"q": X.numpy()}, TypeError, "q must be a torch.Tensor"),
        ({"k": X[0]}, ValueError, "k must have 4 axes"),
        ({"v": X.double()}, TypeError, "v must be float32"),
        ({"k": X.half()}, TypeError, "k must have the dtype of q"),
        ({"k": X[..., :3]}, ValueError, "k must have the batch size B and the head size D"),
        ({"v": X[:, :, :2]}, ValueError, "v must have"),
        ({"q": torch.zeros(1, 3, 3, 4)}, ValueError, "must divide the 3 heads of q"),
        ({"q": X.to("meta")}, ValueError, "q is on meta"),
        ({"q": X.to_sparse()}, TypeError, "q must be a dense tensor"),
        ({"v": LEAF, "impl": "flash"}, ValueError, "v needs a gradient, but impl='flash' has no"),
        ({"q": LEAF, "impl": "cuda"}, ValueError, "q needs a gradient, but impl='cuda' has no"),
        ({"mask": LEAF[..., :3]}, ValueError, "mask needs a gradient"),
        ({"q": LEAF, "k": X[0]}, ValueError, "k must have 4 axes"),
        ({"q": None, "k": LEAF}, TypeError, "q must be a torch.Tensor"),
        ({"causal": "yes"}, ValueError, "causal must be"),
        ({"scale": math.nan}, ValueError, "scale must be finite"),
        ({"scale": "1"}, TypeError, "scale must be a number"),
        ({"layout": "BHLD"}, ValueError, "layout must be"),
        ({"window": 2}, ValueError, "window needs a causal form"),
        ({"window": 0, "causal": True}, ValueError, "window must be at least 1"),
        ({"window": (2, 0), "causal": True}, TypeError, "window must be an integer"),
        ({"window": 2, "causal": True, "impl": "flash"}, ValueError, "does not take window"),
        ({"impl": "fast"}, ValueError, "impl must be one of"),
        ({"mask": torch.ones(3, 2) > 0}, ValueError, "mask must broadcast"),
        ({"mask": torch.ones(3, 3, dtype=torch.int64)}, TypeError, "mask must be boolean"),
        ({"impl": "flash", "tile_k": 0}, ValueError, "tile_k must be from 1"),
        ({"impl": "naive", "tile_q": 8}, ValueError, "tile_q: only"),
        ({"impl": "flash", "return_lse": True}, ValueError, "does not take return_lse"),
        ({"impl": "fused", "mask": torch.ones(3, 3)}, ValueError, "does not take mask"),
        ({"impl": "naive", **dict.fromkeys("qkv", X.half())}, TypeError, "float32 only"),
    ],
)
def test_bad_arguments_are_refused_by_name(change, error, words):
    with pytest.raises(error, match=words):
        attnlab.attention(**{"q": X, "k": X, "v": X, **change})


def test_a_tensor_that_needs_a_gradient_is_fine_with_autograd_off():
    with torch.no_grad():
        assert torch.equal(attnlab.attention(LEAF, X, X + 1, impl="flash"), X + 1)


def test_the_library_needs_neither_jupyter_nor_the_grader():
    script = """
import sys
sys.modules.update(dict.fromkeys(["IPython", "nbformat", "nbgrader", "attnlab_grader"]))
import attnlab, torch
for name in dir(attnlab):
    getattr(attnlab, name)
print(attnlab.attention(*torch.ones(3, 1, 1, 1, 1)).item())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "1.0", result.stderr
