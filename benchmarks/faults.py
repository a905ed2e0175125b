"""The fault campaign: under a steady stream of real jobs, break all that can break, then check that nothing was harmed.

python -m benchmarks.faults [--backend commands|pyslurm] [--kills 200] [--seed 1]
python -m benchmarks.faults --soak 10000

The full disk is a small tmpfs, so it is skipped where none can be mounted.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import Daemon, await_empty_queue, cluster, memory_mb, restart_controller
from slurm_gpu.config.scheduler import load_scheduler_settings
from slurm_gpu.daemon.memory import Memory
from slurm_gpu.daemon.metrics import Metrics
from slurm_gpu.daemon.rounds import Rounds
from slurm_gpu.daemon.state import StateFolder
from slurm_gpu.errors import SlurmError
from slurm_gpu.slurm.backend import open_backend
from slurm_gpu.slurm.tres import gpus_in_tres

ACCOUNTS = ("one", "two", "three", "four")
JOB_IDS = 150  # so that they start over, again and again
CONF = {"MinJobAge": "10", "MaxJobId": str(JOB_IDS), "MaxJobCount": str(JOB_IDS), "MessageTimeout": "5"}
# No decay and no discount, so that the ledger can be compared with Slurm's accounting.
SETTINGS = """
round_seconds = 1
policy = "las"
owner = "account"
half_life_seconds = 1e9
preemptible_discount = 0
min_run_seconds = 3
restart_seconds = 1
"""
CONSENT = "--comment=gpu-sched: preempt grace=1"


class Stream(threading.Thread):
    """Keeps a few jobs waiting. Each leaves a file when it has done its work."""

    def __init__(self, sandbox, seed):
        super().__init__(daemon=True)
        self.sandbox, self.draw, self.accepted, self.stopping = sandbox, random.Random(seed), [], threading.Event()
        (sandbox.folder / "done").mkdir()

    def run(self):
        draw, token = self.draw, 0
        while not self.stopping.wait(0.4):
            token += 1
            with contextlib.suppress(SlurmError):
                if len(self.sandbox.run("squeue", "-h", "-t", "PD", "-o", "%i").split()) < 8:
                    size = f"--gres=gpu:{draw.choice(('a100', 'v100'))}:{draw.choice((1, 1, 2, 4))}"
                    options = [size, f"--account={draw.choice(ACCOUNTS)}", "-o/dev/null", *[CONSENT] * (token % 3 == 0)]
                    job = self.sandbox.submit(*options, script=f"sleep {draw.randint(1, 8)}; touch done/{token}")
                    self.accepted.append((token, int(job)))

    def close(self):
        self.stopping.set()
        self.join()


class Faults:
    def __init__(self, sandbox, daemon, draw, outage):
        self.sandbox, self.daemon, self.draw, self.outage = sandbox, daemon, draw, outage
        self.failed_hooks = 0

    def daemon_killed(self):
        self.daemon.kill()
        self.daemon.start()

    def daemon_down(self):
        self.daemon.kill()
        time.sleep(2 * self.outage)
        self.daemon.start()

    def controller_restarted(self):
        restart_controller(self.sandbox)

    def controller_down(self):
        restart_controller(self.sandbox, self.outage)

    def controller_hung(self):
        pid = self.sandbox.processes.daemon_pid("slurmctld")
        os.kill(pid, signal.SIGSTOP)
        time.sleep(self.outage)
        os.kill(pid, signal.SIGCONT)

    def state_damaged(self):
        self.daemon.kill()
        for path in (*sorted(self.daemon.state.glob("round-*"))[-1:], *self.daemon.state.glob("intent.json")):
            content = path.read_bytes()
            path.write_bytes(content[: self.draw.randrange(len(content) + 1)] + self.draw.randbytes(20))
        self.daemon.start()

    def disk_full(self):
        filler = self.daemon.state / "filler"
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            for _ in range(100_000):
                file.write(bytes(4096))
        time.sleep(self.outage)
        filler.unlink()

    def clock_stepped(self):
        for offset in (self.draw.choice(("3600", "-3600")), "0"):
            (self.sandbox.folder / "clock").write_text(offset)
            time.sleep(self.outage / 2)

    def hundred_hooks(self):
        job = {"SLURMD_NODENAME": "n1", "SLURM_JOB_UID": str(os.getuid()), "SLURM_CONF": os.environ["SLURM_CONF"]}
        for hook in ("prolog", "epilog"):
            path = self.sandbox.folder / f"hooks/slurm-gpu-{hook}"
            envs = (job | {"SLURM_JOB_ID": str(9000 + n), "SLURM_JOB_GPUS": str(n % 4)} for n in range(100))
            started = [subprocess.Popen([path], env=env) for env in envs]
            self.failed_hooks += sum(process.wait() != 0 for process in started)


@contextlib.contextmanager
def small_disk(folder):
    folder.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True)
    try:
        yield mounted.returncode == 0
    finally:
        if mounted.returncode == 0:
            subprocess.run(["umount", "--lazy", folder], check=True)


def steppable_clock(folder):
    """The environment that puts the daemon and its commands, but not slurmctld, on a clock that we can step."""
    source, library = Path(__file__).with_name("stepped_clock.c"), folder / "stepped_clock.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    (folder / "clock").write_text("0")
    return {"LD_PRELOAD": str(library), "CLOCK_STEP_FILE": str(folder / "clock")}


def ledger_errors(sandbox):
    """For each owner, how far the ledger is from Slurm's accounting, as a share of that."""
    settings = load_scheduler_settings()
    memory = Memory(settings, StateFolder(settings.state_dir).load_latest())
    accounted = Counter()
    for row in sandbox.run("sacct", "-aXDnP", "-Snow-1days", "-oAccount,ElapsedRaw,AllocTRES").splitlines():
        account, seconds, tres = row.split("|")
        accounted[f"account {account}"] += int(seconds) * sum(gpus_in_tres(tres).values())
    ledger = memory.ledger
    charged = {owner: usage.at(time.time(), ledger.decay) for owner, usage in ledger.owners.items()}
    return {owner: charged.get(owner, 0) / total - 1 for owner, total in accounted.items() if total}


def campaign(backend="commands", kills=200, repeats=3, outage=15.0, seed=1):
    draw = random.Random(seed)
    with contextlib.ExitStack() as stack:
        sandbox = stack.enter_context(cluster(accounting=True, slurm_conf=CONF, scheduler=SETTINGS, requeue_delay=30))
        for account in ACCOUNTS:
            sandbox.add_account(account)
        can_fill, clock = stack.enter_context(small_disk(sandbox.folder / "scheduler")), steppable_clock(sandbox.folder)
        daemon = stack.enter_context(contextlib.closing(Daemon(sandbox, "--backend", backend, env=clock)))
        faults = Faults(sandbox, daemon, draw, outage)
        rare = [faults.daemon_down, faults.controller_restarted, faults.controller_down, faults.controller_hung]
        rare += [faults.state_damaged, faults.clock_stepped, faults.hundred_hooks, *[faults.disk_full] * can_fill]
        schedule = [faults.daemon_killed] * kills + rare * repeats
        draw.shuffle(schedule)
        with contextlib.closing(Stream(sandbox, seed)) as stream:
            stream.start()
            for fault in schedule:
                time.sleep(draw.uniform(0.1, 2.5))
                fault()
        left = await_empty_queue(sandbox, 200)
        time.sleep(10)  # for slurmdbd, and for a daemon that is backing off
        daemon.kill()
        subprocess.run([sys.executable, "-m", "slurm_gpu", "daemon", "--once"], check=True, capture_output=True)
        ids = [job for _, job in stream.accepted]
        return {
            "faults": dict(Counter(fault.__name__ for fault in schedule)),
            "jobs": len(ids),
            "ids_started_over": sum(later < earlier for earlier, later in pairwise(ids)),
            "evictions": sum(entry["action"] == "requeue" for entry in daemon.audit()),
            "ledger_error": max(map(abs, ledger_errors(sandbox).values())),
            "harm": {
                "lost": [job for token, job in stream.accepted if not (sandbox.folder / f"done/{token}").exists()],
                "left_or_held": left,
                "drained": sandbox.run("sinfo", "--noheader", "--list-reasons").splitlines(),
                "failed_hooks": faults.failed_hooks,
            },
        }


def soak(backend, count, seed):
    """Rounds back to back, in this process."""
    with contextlib.ExitStack() as stack:
        sandbox = stack.enter_context(cluster(hooks=False, slurm_conf=CONF, scheduler=SETTINGS))
        rounds = Rounds(load_scheduler_settings(), stack.enter_context(contextlib.closing(open_backend(backend))))
        rounds.folder.make()
        metrics = Metrics(rounds)
        stack.enter_context(contextlib.closing(stream := Stream(sandbox, seed)))
        stream.start()
        for number in range(1, count + 1):
            metrics.record_round(rounds.run())
            rounds.handovers.advance()
            if number % (count // 5) == 0:
                sizes = Counter()
                for file in rounds.folder.path.iterdir():
                    sizes["audit" if "audit" in file.name else "state"] += file.stat().st_size // 1000
                memory = memory_mb(os.getpid(), "VmRSS")
                print(
                    f"round {number}: {len(stream.accepted)} jobs so far, {memory:.1f} MB, kB {dict(sizes)}", flush=True
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="commands")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--soak", type=int, metavar="ROUNDS")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.soak:
        return soak(options.backend, options.soak, options.seed)
    result = campaign(options.backend, options.kills, seed=options.seed)
    for name, value in result.items():
        print(f"{name}: {value}")
    sys.exit(any(result["harm"].values()) or result["ledger_error"] > 0.01)


if __name__ == "__main__":
    main()
