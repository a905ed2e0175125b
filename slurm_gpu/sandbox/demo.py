"""The demo: real jobs and the real daemon, on a sandbox that is removed afterwards."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from slurm_gpu.errors import UserError
from slurm_gpu.sandbox.cluster import Sandbox
from slurm_gpu.sandbox.gpus import break_gpu
from slurm_gpu.sandbox.layout import Shape
from slurm_gpu.sandbox.processes import wait_until

_SCHED = (sys.executable, "-P", "-m", "slurm_gpu")
_SHAPE = Shape(
    requeue_delay=15,
    slurm_conf={"HealthCheckInterval": "5"},
    scheduler='round_seconds = 1\npolicy = "las"\nowner = "account"\nmin_run_seconds = 3\nrestart_seconds = 1',
)
_TRAINING = """
step=$(cat checkpoint 2>/dev/null || echo 0)
echo "starting from step $step"
trap 'echo "$step" > checkpoint; echo "saved step $step"' USR1
while [ "$step" -lt 12 ]; do sleep 1; step=$((step + 1)); done
echo "finished step $step"
"""


def run_demo(say: Callable[[str], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="slurm-gpu-demo-") as folder:
        sandbox = Sandbox(Path(folder))
        say("Starting a private Slurm: n1 and n2 have four simulated A100s each, n3 and n4 four V100s.")
        sandbox.up(_SHAPE)
        try:
            with contextlib.closing(_Demo(sandbox, say)) as demo:
                demo.overtake()
                demo.crash()
                demo.preempt()
                demo.drain()
        finally:
            sandbox.down()
    say("\nThe sandbox is stopped and removed. For one of your own: slurm-gpu-sched sandbox up")


class _Demo:
    def __init__(self, sandbox: Sandbox, say: Callable[[str], None]) -> None:
        self.sandbox, self.say = sandbox, say
        self._start_daemon()

    def close(self) -> None:
        self.daemon.terminate()
        self.daemon.wait()

    def overtake(self) -> None:
        self._show(self._await_log("backend: .*"))
        self.say("\n1. A light owner overtakes a heavy owner's backlog")
        box, whole_node = self.sandbox, "--gres=gpu:v100:4"
        script = "until [ -e go ]; do sleep 0.2; done; sleep 3"
        heavy = [box.submit(whole_node, "--account=heavy", f"--job-name=heavy-{n}", script=script) for n in range(1, 7)]
        box.await_state(heavy[1], "RUNNING")
        light = box.submit(whole_node, "--account=light", "--job-name=light", script=script)
        wait_until(lambda: self._pending("-p,i")[0] == "light", "the light job to lead")
        self._show(f"in order of arrival: {' '.join(self._pending('i'))}")
        self._show(f"in Slurm's queue:    {' '.join(self._pending('-p,i'))}")
        (box.folder / "go").touch()
        wait_until(lambda: box.field(light, "State") != "PENDING", "the light job to start")
        self._show(f"light has started; still waiting: {' '.join(self._pending('i'))}")
        box.cancel_all()

    def crash(self) -> None:
        self.say("\n2. The daemon is killed, and resumes at its round")
        self.daemon.kill()
        self.daemon.wait()
        last = self.sandbox.run(*_SCHED, "rounds").splitlines()[-1].split()[0]
        self._show(f"kill -9; the last round saved is {last}")
        self._start_daemon()
        self._show(self._await_log("resuming from .*"))
        self._show(self._await_log(r"round \d+: .*"))

    def preempt(self) -> None:
        self.say("\n3. A short job preempts a long one that opted in, which resumes from its checkpoint")
        box, consent = self.sandbox, "--comment=gpu-sched: preempt signal=USR1 to=batch grace=2"
        long = box.submit("--gpus=v100:8", "--account=heavy", "--job-name=long", consent, script=_TRAINING)
        output = box.folder / f"slurm-{long}.out"
        wait_until(lambda: output.exists() and output.read_text(), "the long job to start")
        short = box.submit("--gres=gpu:v100:1", "--account=newcomer", "--job-name=short", script="sleep 2")
        box.await_state(short, "COMPLETED")
        box.await_state(long, "COMPLETED")
        self._show(f"the short job {short} ran in between; the long job's output:")
        self._show(output.read_text(), "     | ")
        self._show(box.run(*_SCHED, "explain", long))

    def drain(self) -> None:
        self.say("\n4. A node with a bad GPU is drained, and the job runs elsewhere")
        box = self.sandbox
        for node in ("n1", "n2"):  # Slurm takes the lightest node first
            box.run("scontrol", "update", f"NodeName={node}", f"Weight={node[1]}")
        break_gpu(box.folder, "n1", 0)
        job = box.submit("--gres=gpu:a100:4", "--account=light", script='echo "ran on $SLURMD_NODENAME"')
        reason = ("sinfo", "--noheader", "--nodes=n1", "--format=%N %T: %E")
        wait_until(lambda: "gpu-health" in box.run(*reason), "n1 to be drained")
        self._show(box.run(*reason))
        box.await_state(job, "COMPLETED")
        self._show(f"job {job} " + (box.folder / f"slurm-{job}.out").read_text().splitlines()[-1])

    def _start_daemon(self) -> None:
        self.log = self.sandbox.folder / "log/daemon.log"
        with self.log.open("w") as log:
            self.daemon = subprocess.Popen([*_SCHED, "daemon"], stderr=log, env={**os.environ, **self.sandbox.env})

    def _await_log(self, pattern: str) -> str:
        def found() -> list[str]:
            if self.daemon.poll() is not None:
                raise UserError(f"the daemon stopped:\n{self.log.read_text()}")
            return re.findall(pattern, self.log.read_text())

        wait_until(found, "the daemon")
        return f"daemon: {found()[0]}"

    def _pending(self, order: str) -> list[str]:
        return self.sandbox.run("squeue", "--noheader", "--states=PENDING", f"--sort={order}", "--format=%j").split()

    def _show(self, text: str, margin: str = "   ") -> None:
        for line in text.splitlines():
            self.say(margin + line)
