"""Hundreds of real preemptions: how fast the GPUs change hands, and whether any job is harmed.

python -m benchmarks.preemption [--backend commands|pyslurm] [--faults] [--preemptions 200] [--seed 1]
"""

import argparse
import contextlib
import random
import re
import statistics
import sys
import time
from collections import Counter, defaultdict

from benchmarks.harness import Daemon, await_empty_queue, cluster, restart_controller

TYPES = ("a100", "v100")
NODES = {f"n{number}": (TYPES[number % 2], 4) for number in range(1, 9)}
# Slurm's own scheduling intervals and requeue delay, not the sandbox's quicker ones.
CONF = {"SchedulerParameters": "nohold_on_prolog_fail", "MinJobAge": "7200", "HealthCheckInterval": "60"}
SETTINGS = """
round_seconds = 2
policy = "las"
owner = "account"
min_run_seconds = 3
restart_seconds = 1
max_preemptions_per_job = 20
"""
NOTE = 'note() { echo "$1 $EPOCHREALTIME"; }; note start\n'
LONG = """
step=$(cat "step-$SLURM_JOB_ID" 2>/dev/null || echo 0)
trap 'echo "$step" > "step-$SLURM_JOB_ID"; note warned; {reaction}' USR1
trap 'note exit; trap - TERM; kill $$' TERM
while [ "$step" -lt {steps} ] && [ ! -e finish ]; do sleep 1 & wait $!; step=$((step + 1)); done
note done; note exit
"""
REACTIONS = {":": 7, 'scontrol requeue "$SLURM_JOB_ID" && { sleep 60 & wait $!; }': 2, "note done; note exit; exit": 1}


def keep_busy(sandbox, draw, jobs):
    """Long opted-in jobs fill the cluster, and short ones of new owners keep arriving."""
    listed = sandbox.run("squeue", "--noheader", "--format=%j %T").splitlines()
    for kind in TYPES:
        if sum(line.startswith(f"long-{kind}") for line in listed) < 12:
            consent = f"--comment=gpu-sched: preempt signal=USR1 to=batch grace={draw.randint(1, 4)}"
            reaction = draw.choices(list(REACTIONS), list(REACTIONS.values()))[0]
            script = NOTE + LONG.format(reaction=reaction, steps=draw.randint(60, 180))
            size = f"--gres=gpu:{kind}:{draw.choice((1, 1, 2, 2, 4))}"
            jobs.append(sandbox.submit(size, "--account=heavy", f"--job-name=long-{kind}", consent, script=script))
        elif sum(line.startswith(f"short-{kind}") for line in listed) < 2:
            size = draw.choice(("1", "2", "4", "4", "4 --nodes=2"))
            options = (*f"--gres=gpu:{kind}:{size}".split(), f"--account=new{len(jobs)}", f"--job-name=short-{kind}")
            jobs.append(sandbox.submit(*options, script=NOTE + "sleep 2; note done"))


def notes_of(sandbox, job):
    path = sandbox.folder / f"slurm-{job}.out"
    found = re.findall(r"^(\w+) (\d+\.\d+)$", path.read_text() if path.exists() else "", re.MULTILINE)
    return [(word, float(when)) for word, when in found]


def handovers(audit, notes):
    """For each eviction whose victims all left: how many there were, and the time from the last exit to the start."""
    warned = defaultdict(list)
    for entry in audit:
        if entry["action"] == "warn":
            warned[entry["reason"].split()[1]].append(entry)
    for waiting, entries in warned.items():
        # From its first eviction on, so that a hand-over that had to be tried again counts as slow.
        first = [entry for entry in entries if entry["time"] < entries[0]["time"] + 1]
        start = next((when for word, when in notes[waiting] if word == "start"), float("inf"))
        exits = [
            min(
                (when for word, when in notes[entry["job"]] if word == "exit" and when > entry["time"] - 1),
                default=start,
            )
            for entry in first
        ]
        if max(exits) < start:
            yield len(first), start - max(exits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="commands")
    parser.add_argument("--faults", action="store_true", help="kill the daemon and restart slurmctld at random")
    parser.add_argument("--preemptions", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    draw, jobs, faults = random.Random(options.seed), [], Counter()
    with (
        cluster(nodes=NODES, slurm_conf=CONF, scheduler=SETTINGS) as sandbox,
        contextlib.closing(Daemon(sandbox, "--backend", options.backend)) as daemon,
    ):
        while (
            sum(e["action"] == "outcome" and e["reason"].startswith("requeued") for e in daemon.audit())
            < options.preemptions
        ):
            keep_busy(sandbox, draw, jobs)
            time.sleep(draw.uniform(0, 0.6))
            if options.faults and draw.random() < 0.06:
                faults["daemon kills"] += 1
                daemon.kill()
                daemon.start()
            if options.faults and draw.random() < 0.005:
                faults["slurmctld restarts"] += 1
                restart_controller(sandbox, draw.uniform(0, 3))
        (sandbox.folder / "finish").touch()
        left = await_empty_queue(sandbox, 400)
        states = dict(line.split() for line in sandbox.run("squeue", "-h", "-t", "all", "-o", "%i %T").splitlines())
        notes, audit = {job: notes_of(sandbox, job) for job in jobs}, daemon.audit()
        guards = sandbox.run("scontrol", "show", "reservation").count("slurm-gpu-")
    words = {job: " ".join(word for word, _ in notes[job]) for job in jobs}
    harm = {
        "left in the queue or held": left,
        "lost or failed": [job for job in jobs if states.get(job) != "COMPLETED" or "done" not in words[job]],
        "run again after finishing": [job for job in jobs if re.search("done.*start", words[job])],
        "guards left": ["reservation"] * guards,
    }
    measured = list(handovers(audit, notes))
    delays = sorted(delay for _, delay in measured)
    print(f"{options.backend}: {len(jobs)} jobs; faults {dict(faults)}")
    print("victims:", dict(Counter(entry["reason"] for entry in audit if entry["action"] == "outcome")))
    print("called off:", dict(Counter(re.sub(r"\d+", "N", e["reason"]) for e in audit if e["action"] == "call_off")))
    print(
        f"{len(delays)} hand-overs, {sum(count > 1 for count, _ in measured)} with several victims; "
        "from last exit to start: "
        f"median {statistics.median(delays):.1f} s, longest {delays[-1]:.1f} s, "
        f"{sum(delay <= 5 for delay in delays) / len(delays):.1%} within 5 s"
    )
    for name, found in harm.items():
        print(f"{name}: {len(found)}", *(f"{job} [{states.get(job)}: {words.get(job)}]" for job in found))
    for job in harm["run again after finishing"]:
        done = next(when for word, when in notes[job] if word == "done")
        near = [(e["action"], e["reason"], round(e["time"] - done, 2)) for e in audit if e["job"] == job]
        print(f"job {job}, in seconds from its finishing:", [entry for entry in near if abs(entry[2]) < 30])
    sys.exit(any(harm.values()))


if __name__ == "__main__":
    main()
