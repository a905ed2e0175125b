"""Driving `slurm-gpu-sched` as an admin would."""

import json
import os
import subprocess
import sys

from slurm_gpu.sandbox.processes import wait_until

COMMAND = (sys.executable, "-m", "slurm_gpu")


class Sched:
    def __init__(self, cluster, folder, backend):
        self.cluster, self.folder = cluster, folder
        self.config, self.state, self.log = folder / "slurm-gpu.toml", folder / "state", folder / "daemon.log"
        self.settings = {"state_dir": str(self.state), "backend": backend}
        self.configure(policy="las", owner="account", round_seconds=1)
        self.env = {**os.environ, **cluster.env, "SLURM_GPU_CONFIG": str(self.config)}
        self.daemon = None

    def configure(self, **settings):
        self.settings |= settings
        lines = (f"{key} = {json.dumps(value, separators=(',', '='))}" for key, value in self.settings.items())
        self.config.write_text("\n".join(["[scheduler]", *lines, ""]))

    def attempt(self, *arguments):
        return subprocess.run([*COMMAND, *arguments], env=self.env, capture_output=True, text=True, timeout=200)

    def __call__(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def once(self, *options):
        return self("daemon", "--once", *options).stderr

    def start(self, *options):
        with self.log.open("a") as log:
            self.daemon = subprocess.Popen([*COMMAND, "daemon", *options], env=self.env, stderr=log)

    def kill(self):
        self.daemon.kill()
        self.daemon.wait()

    def stop(self):
        self.daemon.terminate()
        return self.daemon.wait(100)

    def await_log(self, text, times=1):
        def logged():
            assert self.daemon.poll() is None, self.log.read_text()
            return self.log.read_text().count(text) >= times

        wait_until(logged, f"{text!r} in the daemon's log", 90)

    def await_rounds(self, more=2):
        self.await_log(" evicted", self.log.read_text().count(" evicted") + more)

    def audit(self, action=None):
        path = self.state / "audit.jsonl"
        entries = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [entry for entry in entries if action in (None, entry["action"])]

    def close(self):
        if self.daemon:
            print(self.log.read_text())
            if self.daemon.poll() is None:
                self.stop()


def pending_order(cluster):
    """Pending jobs as Slurm would take them."""
    return cluster.run("squeue", "--noheader", "--array", "--states=PENDING", "--sort=-p,i", "--format=%i").split()


def site_factors(cluster):
    """The values that are not zero, by record number."""
    output = subprocess.run(
        ["sprio", "-h", "-o", "%i %S"], env=os.environ | cluster.env, capture_output=True, text=True
    )
    pairs = (line.split() for line in output.stdout.splitlines() if line.strip()[:1].isdigit())
    return {number: int(value) for number, value in pairs if value != "0"}


def run_job(cluster, *options, **script):
    job = cluster.submit(*options, **script)
    cluster.await_state(job, "RUNNING")
    return job


def run_sched(*arguments):
    """With whatever config and cluster this process's environment names."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
