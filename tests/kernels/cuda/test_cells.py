"""A CUDA cell as Python calls it, on the emulator."""

import pytest
import torch

from attnlab import CudaKernel, Kernel, KernelError, NoGpuError
from attnlab.building.source import Source

CONVERT = """\
template <class T>
__global__ void narrow(View1<const float> x, View1<T> y, View1<float> z, int extra) {
  for (int i = threadIdx.x; i < x.shape[0] + extra; i += blockDim.x) z(i) = y(i) = T(x(i));
}
template <class T>
void convert(View1<T> y, View1<const float> x, View1<float> z, int extra, cudaStream_t stream) {
  if (extra < 0) z(0) = 0.0f;
  narrow<<<1, 64, 0, stream>>>(x, y, z, extra);
}
INSTANTIATE(convert, half, __nv_bfloat16);"""


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("ATTNLAB_DEVICE", "emulator")


@pytest.fixture(scope="module")
def convert():
    return CudaKernel("convert", CONVERT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_rounding_is_torchs_for_every_value_and_every_tie(convert, dtype):
    values = torch.arange(-(2**15), 2**15).short().view(dtype).float()
    ties = (values[1:] / 2 + values[:-1] / 2)[1:-1]
    beside = [torch.nextafter(ties, side * ties) for side in (0, 2)]
    x = torch.cat([values, ties, *beside, torch.tensor([65520.0, 3.4e38, -1e-30])])
    y, z = torch.zeros(len(x), dtype=dtype), torch.zeros(len(x))
    convert(y, x, z, 0)
    for result in (y.float(), z):
        torch.testing.assert_close(result, x.to(dtype).float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "extra, kind, words, line",
    [
        (1, "out-of-bounds", r"Thread 5 of block 0 \w+ \w at \(5\), but its shape is \[5\]", 3),
        (-1, "host-device", "The host writes z, which is device memory", 7),
    ],
)
def test_a_finding_is_raised_and_the_next_call_works(convert, extra, kind, words, line):
    y, x, z = torch.zeros(5).half(), torch.ones(5), torch.zeros(5)
    with pytest.raises(KernelError, match=words) as caught:
        convert(y, x, z, extra)
    assert (caught.value.finding.kind, caught.value.finding.locations[0].line) == (kind, line)
    convert(y, x, z, 0)
    assert torch.equal(z, x)


def test_a_dtype_with_no_instance_is_refused(convert):
    with pytest.raises(TypeError, match="y must be a tensor of float16 or bfloat16, not float32"):
        convert(*torch.zeros(3, 5), 0)


def test_the_emulator_gives_no_time(convert):
    with pytest.raises(NoGpuError, match="needs a GPU"):
        convert.time(torch.zeros(5).half(), *torch.zeros(2, 5), 0)


def test_a_vector_is_host_memory_and_a_pointer_device_memory():
    code = """__global__ void put(float* to, const float* from) { *to = *from; }
    int last(const std::vector<float>& x, float* y, bool mixed_up) {
      if (mixed_up) put<<<1, 1>>>(y, x.data());
      cudaMemcpy(y, &x.back(), sizeof(float), cudaMemcpyHostToDevice);
      return x.size();
    }"""
    last, y = CudaKernel("last", code), torch.zeros(1)
    assert (last(torch.arange(12.0).reshape(3, 4)[:, :2], y, False), y.item()) == (6, 9)
    assert last.count(torch.ones(2), y, True).findings[0].kind == "host-device"


def test_a_cell_is_cuda_if_it_or_a_cell_that_it_includes_is():
    cells = {"helper": Source("helper", "__device__ int one() { return 1; }")}
    assert type(Kernel("f", '#include "helper"\nvoid f() {}', cells=cells)) is CudaKernel
    assert type(Kernel("f", "void f() {}  // no __global__ here", cells=cells)) is Kernel
