import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from slurm_gpu.sandbox.processes import wait_until
from tests.sched import run_sched


def processes_of(folder):
    """By working directory or environment, which every daemon and job of a sandbox has in its folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "cwd").startswith(folder) or folder.encode() in (process / "environ").read_bytes():
                found.append(process)
    return found


def listening_addresses(processes):
    sockets = {os.readlink(link) for process in processes for link in (process / "fd").iterdir() if link.exists()}
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        for path in Path("/proc/net").glob(table)
        for line in path.read_text().splitlines()[1:]
    ]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_it_listens_on_loopback_runs_plain_sbatch_and_leaves_nothing_running():
    with tempfile.TemporaryDirectory(prefix="slurm-gpu-") as folder:
        try:
            up = run_sched("sandbox", "up", "--dir", folder, "--accounting")
            assert up.returncode == 0, up.stderr
            assert "already running" in run_sched("sandbox", "up", "--dir", folder).stderr
            addresses = listening_addresses(processes_of(folder))
            assert len(addresses) == 6
            assert all(address.endswith("7F") for address in addresses)
            stray = "setsid sleep 600 & echo $CUDA_VISIBLE_DEVICES > visible; sleep 600"
            subprocess.run(f"{up.stdout}sbatch --gpus=v100:2 --wrap '{stray}'", shell=True, cwd=folder, check=True)
            gpus = Path(folder, "visible")
            wait_until(lambda: gpus.exists() and gpus.read_text(), "the job")
            assert gpus.read_text() == "0,1\n"
        finally:
            assert run_sched("sandbox", "down", "--dir", folder).returncode == 0
        assert processes_of(folder) == []


def test_it_refuses_a_folder_that_holds_other_files():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "slurm.conf").write_text("mine")
        assert "holds other files" in run_sched("sandbox", "up", "--dir", folder).stderr
        assert "no sandbox" in run_sched("sandbox", "down", "--dir", folder).stderr
        assert [(path.name, path.read_text()) for path in Path(folder).iterdir()] == [("slurm.conf", "mine")]


def test_the_demo():
    done = run_sched("demo")
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    assert re.search(r"arrival: heavy-3 .* light\n +in Slurm's queue: +light heavy-3", done.stdout)
    assert re.search(r"saved is (\d+)\n +daemon: resuming from round \1\n", done.stdout)
    assert re.search(r"from step 0\n.*saved step (\d+)\n.*from step \1\n.*finished step 12", done.stdout, re.DOTALL)
    assert re.search(r"n1 drain\w+: gpu-health: GPU 0 .*\n +job \d+ ran on n2", done.stdout)
