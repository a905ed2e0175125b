"""The recipes in the job owners' page, each through a real preemption."""

import contextlib
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from slurm_gpu.sandbox.processes import wait_until
from tests.sched import Sched

RECIPES = Path(__file__).parents[2] / "docs/recipes"
COMMANDS = {
    "plain": (["sbatch", "--parsable", RECIPES / "plain.sh"], 20),
    "submitit": ([sys.executable, RECIPES / "with_submitit.py"], 20),
    "lightning": (["sbatch", "--parsable", RECIPES / "lightning.sh", RECIPES / "lightning_train.py"], 100),
}


@pytest.mark.parametrize("recipe", COMMANDS)
def test_the_job_resumes_from_where_it_saved(recipe, start_sandbox, tmp_path):
    if recipe == "lightning" and importlib.util.find_spec("lightning") is None:
        pytest.skip("PyTorch Lightning is not installed")
    cluster = start_sandbox(nodes={"n1": ("a100", 1)}, hooks=False)
    command, steps = COMMANDS[recipe]
    env = os.environ | {"STEPS": str(steps), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    job = subprocess.check_output(command, cwd=tmp_path, env=env | {"SBATCH_ACCOUNT": "heavy"}, text=True).split()[-1]

    def steps_logged(word):
        output = "".join(path.read_text() for path in tmp_path.rglob("*.out"))
        return [int(step) for step in re.findall(rf"{word} step (\d+)", output)]

    with contextlib.closing(Sched(cluster, tmp_path, "auto")) as sched:
        sched.configure(min_run_seconds=4, restart_seconds=0)
        sched.start()
        wait_until(lambda: steps_logged("from"), "the job to start", 120)
        sched.await_rounds(3)
        cluster.await_state(cluster.submit("--gpus=1", "--account=light", script="true"), "COMPLETED", 120)
        cluster.await_state(job, "COMPLETED", 120)
    first, resumed = steps_logged("from")
    assert first == 0 < resumed < steps
    assert steps_logged("finished") == [steps]
