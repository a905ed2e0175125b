import shutil
import subprocess

import pytest

from tests.health.standin import Node, build_library


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in NVML needs a C compiler")
    return build_library(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def node(tmp_path, library):
    return Node(tmp_path, library)


@pytest.fixture
def spawn():
    """Start processes that end with the test."""
    started = []

    def start(*argv, **options):
        started.append(subprocess.Popen(argv or ["sleep", "600"], **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
