from pathlib import Path

import pytest

from attnlab.backends.cuda.driver import unavailable_reason
from attnlab.gpu import bench
from attnlab_grader.exercises import EXERCISES
from tests.gpu.tools import EMULATOR_TESTS, PRELUDE, built


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        needs_torch = "device" in item.fixturenames or "cuda_torch" in item.fixturenames
        if reason := bench.why_not() if needs_torch else unavailable_reason():
            pytest.skip(str(reason))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """On the CPU the CUDA kernels run on the emulator, so the same tests serve both."""
    return request.param


@pytest.fixture
def cuda_torch():
    """Asked for by a test that needs CUDA tensors."""


@pytest.fixture
def references(tmp_path):
    keys = {"flash": "cuda_flash_attention", "trace": "cuda_trace"}
    parts = [f"namespace {n} {{\n{EXERCISES[name].solution}}}" for n, name in keys.items()]
    main = Path(__file__).with_name("references.cu").read_text()
    (tmp_path / "all.cu").write_text("\n".join([PRELUDE, *parts, main]))
    return tmp_path / "all.cu"


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    """faults.cu, built for the GPU."""
    return built(EMULATOR_TESTS / "faults.cu", tmp_path_factory.mktemp("faults"))
