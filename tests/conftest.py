import contextlib
import importlib.util
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from slurm_gpu.sandbox.cluster import Sandbox
from slurm_gpu.sandbox.layout import Shape
from tests.sched import Sched


@contextlib.contextmanager
def running_sandbox(**shape):
    """A real Slurm, which this process's commands reach until the block ends."""
    folder = Path(tempfile.mkdtemp(prefix="slurm-gpu-"))  # pytest's own folders are too long for a socket
    folder.chmod(0o755)
    sandbox = Sandbox(folder)
    try:
        sandbox.up(Shape(**shape))
        with pytest.MonkeyPatch.context() as patch:
            for name, value in sandbox.env.items():
                patch.setenv(name, value)
            try:
                yield sandbox
            finally:
                sandbox.down()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def start_sandbox():
    """Call with Shape's fields to get a new cluster for this test."""
    with contextlib.ExitStack() as stack:
        yield lambda **shape: stack.enter_context(running_sandbox(**shape))


@pytest.fixture(autouse=True, scope="session")
def keep_off_the_site():
    """No test may reach a Slurm or a config that this machine already has."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        empty = Path(folder, "slurm.conf")
        empty.write_text("# no cluster\n")
        os.environ["SLURM_CONF"] = str(empty)
        yield


def pytest_report_header():
    found = "pyslurm and commands" if importlib.util.find_spec("pyslurm") else "commands (pyslurm is not installed)"
    return f"backends: {found}"


@pytest.fixture(params=["commands", "pyslurm"])
def backend_name(request):
    if request.param == "pyslurm" and importlib.util.find_spec("pyslurm") is None:
        if os.environ.get("REQUIRE_PYSLURM") == "1":
            pytest.fail("REQUIRE_PYSLURM=1, but pyslurm is not installed")
        pytest.skip("pyslurm is not installed")
    return request.param


@pytest.fixture
def sched(cluster, tmp_path, backend_name):
    """`slurm-gpu-sched` with a config and state of its own, on the module's `cluster`, which is emptied afterwards."""
    with contextlib.closing(Sched(cluster, tmp_path, backend_name)) as commands:
        yield commands
    cluster.cancel_all()
