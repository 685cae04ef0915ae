"""Fixtures of the end-to-end tests. $CONVD_TEST_BINARY names the program (default build/convd)."""

import os
import re
from pathlib import Path

import pytest
from fake_gpu import FakeGpu
from harness import DIGITS, ROOT, Convd
from networks import Network
from roots import bootstrap

GPU_PRECISIONS = ["fp32", "tf32", "fp16", "bf16"]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="convd's --device: cpu (default) or cuda")
    parser.addoption("--slow", action="store_true", help="also run large networks on a CPU")
    parser.addoption("--rollout", action="store_true", help="also run tests/rollout.sh's tests")


def pytest_runtest_setup(item):
    if item.get_closest_marker("rollout") and not item.config.getoption("--rollout"):
        pytest.skip("skipped: tests/rollout.sh runs it")


def pytest_generate_tests(metafunc):
    """A test that takes `precision` runs once for each that the device should be tested in."""
    if "precision" in metafunc.fixturenames:
        on_cpu = metafunc.config.getoption("--device") == "cpu"
        metafunc.parametrize("precision", ["fp32"] if on_cpu else GPU_PRECISIONS, scope="session")


@pytest.fixture(scope="session")
def convd(request, tmp_path_factory):
    """The binary, with one tuning cache for the whole run. Pass --cache for a cold one.
    $CONVD_TEST_CACHE_HOME keeps it between runs, which saves a GPU minutes of racing."""
    binary = Path(os.environ.get("CONVD_TEST_BINARY", ROOT / "build" / "convd")).resolve()
    if not binary.is_file():
        pytest.exit(f"{binary} does not exist: build it, or set CONVD_TEST_BINARY", returncode=1)
    cache_home = Path(os.environ.get("CONVD_TEST_CACHE_HOME") or tmp_path_factory.mktemp("cache"))
    program = Convd(binary, request.config.getoption("--device"), cache_home)
    if program.device != "cpu":
        # `auto` falls back to the CPU only where there is no GPU, so a broken one still fails.
        with program.serve(DIGITS, "--device", "auto", "--tuning", "heuristic") as server:
            if server.metrics().series("convd_plan_info", device="cpu"):
                pytest.skip("skipped: convd finds no GPU")
    return program


@pytest.fixture(scope="session")
def digits_server(convd):
    """The built-in model in fp32, shared by all tests that leave it running."""
    with convd.serve(DIGITS, "--precision", "fp32", "--max-batch", 4) as server:
        yield server


@pytest.fixture(scope="session")
def digits():
    """The built-in model in numpy."""
    return Network.load(DIGITS)


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    """A minimal Debian 12, which tests copy and leave unchanged."""
    if os.geteuid() != 0:
        pytest.skip("skipped: debootstrap and chroot need root")
    return bootstrap(tmp_path_factory.mktemp("bare") / "root")


@pytest.fixture
def gpu(convd, tmp_path):
    """A fake GPU, whichever device the other tests use."""
    module = convd.binary.parent / "libfake_gpu.so"
    if not module.is_file():
        pytest.skip(f"skipped: {module} is not built")
    return FakeGpu(convd.binary, module, tmp_path / "gpu")


@pytest.fixture(scope="session")
def hopper(convd, tmp_path_factory):
    """convd on a device with 8 bits: the GPU under test, or else exact_gpu.c in its place."""
    if convd.device != "cpu":
        with convd.serve(DIGITS, "--tuning", "heuristic") as server:
            if not re.search(r"\bG?H[128]00?\b", server.log):
                pytest.skip("skipped: 8 bits need a Hopper GPU")
        return convd
    module = convd.binary.parent / "libexact_gpu.so"
    if not module.is_file():
        pytest.skip(f"skipped: {module} is not built")
    return FakeGpu(convd.binary, module, tmp_path_factory.mktemp("exact") / "gpu").convd
