"""Random attention problems, for the property-based tests."""

import torch
from hypothesis import strategies as st

import attnlab
from attnlab.library.native import native_source

WINDOW = st.none() | st.integers(1, 20) | st.integers(21, 250)
CAUSAL = st.sampled_from([False, True, "top_left", "bottom_right"])
TOLERANCE = {torch.float32: 3e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@st.composite
def tensors(draw, shape, dtype):
    """Any axis order, perhaps with gaps, perhaps broadcast along an axis."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    order, step = draw(st.permutations(range(4))), draw(st.sampled_from([1, 1, 2]))
    stored = torch.randn([shape[axis] * step for axis in order], generator=generator).to(dtype)
    tensor = stored[::step, ::step, ::step, ::step].permute([order.index(n) for n in range(4)])
    return tensor[:1].expand(shape) if shape[0] and draw(st.integers(0, 9)) == 0 else tensor


@st.composite
def problems(draw, dtype=torch.float32):
    b, hkv, group = draw(st.integers(1, 2)), draw(st.integers(1, 3)), draw(st.integers(1, 3))
    lq, lk = (draw(st.integers(0, 9) | st.integers(10, 210)) for _ in range(2))
    d, dv = (draw(st.integers(1, 20) | st.sampled_from([32, 41])) for _ in range(2))
    shapes = (b, hkv * group, lq, d), (b, hkv, lk, d), (b, hkv, lk, dv)
    qkv = [draw(tensors(shape, dtype)) for shape in shapes]
    qkv = [x.contiguous() if draw(st.booleans()) else x for x in qkv]  # as the vector loops want
    layout = draw(st.sampled_from(["HND", "NHD"]))
    options = {
        "layout": layout,
        "causal": draw(CAUSAL),
        "scale": draw(st.none() | st.floats(-1, 1)),
    }
    return (
        [t.transpose(1, 2) if layout == "NHD" else t for t in qkv],
        options,
        (b, hkv * group, lq, lk),
    )


def assert_close(actual, expected, dtype=torch.float32):
    tolerance = TOLERANCE[dtype]
    assert actual.dtype == dtype
    torch.testing.assert_close(
        actual.double(), expected, atol=tolerance, rtol=tolerance, equal_nan=True
    )


def as_hnd(tensors, layout):
    return [tensor.transpose(1, 2) if layout == "NHD" else tensor for tensor in tensors]


@st.composite
def caches(draw, dtype, least=0):
    """One query a head, in HND. Most rows are contiguous, as only those take the vector loops."""
    b, hkv, group = draw(st.integers(1, 2)), draw(st.integers(1, 3)), draw(st.integers(1, 7))
    lk = draw(st.integers(least, 40) | st.integers(41, 700))
    d, dv = (draw(st.integers(1, 20) | st.sampled_from([32, 64, 75, 128])) for _ in range(2))
    q = draw(tensors((b, hkv * group, 1, d), draw(st.sampled_from([dtype, torch.float32]))))
    k, v = (draw(tensors((b, hkv, lk, size), dtype)) for size in (d, dv))
    return q, *(x.contiguous() if draw(st.integers(0, 3)) else x for x in (k, v))


def with_a_window(data, options):
    return options | {"window": data.draw(WINDOW)} if options["causal"] else options


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def traced_forward(block_mask="{}"):
    """The tracer has no null views, so this leaves out what may be absent."""
    code = native_source("simd_forward", "").flattened()
    code += f"""bool attend(View4<const float> q, View4<const float> k, View4<const float> v,
        View4<float> out, View4<const bool> blocks, int64_t window, Options opt) {{
      return simd_forward<Types<float, float>>(
          q, k, v, out, {{}}, {{}}, {block_mask}, opt, window, {{}}, {{}});
    }}"""
    return attnlab.Kernel("attend", code)


def paged(k, v, lengths, page, generator):
    """The first keys of each sequence in shuffled HND pages, and NaN in every other slot."""
    counts = [-(-length // page) for length in lengths]
    indices = torch.randperm(sum(counts) + 2, generator=generator)[:-2]
    indptr = torch.tensor([0, *counts]).cumsum(0)
    pools = [x.new_full((sum(counts) + 2, x.shape[1], page, x.shape[3]), torch.nan) for x in (k, v)]
    for b, length in enumerate(lengths):
        j = torch.arange(length)
        for pool, x in zip(pools, (k, v), strict=True):
            pool[indices[indptr[b] + j // page], :, j % page] = x[b, :, :length].transpose(0, 1)
    return pools, (indptr, indices, torch.tensor([(n - 1) % page + 1 for n in lengths]))


def gradients(attend, qkv, d_out, d_lse=None, **options):
    leaves = [x.detach().requires_grad_() for x in qkv]
    given = {n: x for n, x in enumerate((d_out, d_lse)) if x is not None}
    outputs = attend(*leaves, return_lse=True, **options)
    seeds = [x.to(outputs[n].dtype) for n, x in given.items()]
    found = torch.autograd.grad([outputs[n] for n in given], leaves, seeds, materialize_grads=True)
    return list(found)
