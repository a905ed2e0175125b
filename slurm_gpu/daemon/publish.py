"""What job owners read on login nodes, where the state folder is out of reach."""

import contextlib
import json
import logging
import os
import pwd
from collections import defaultdict
from pathlib import Path

from slurm_gpu.daemon.describe import Describer, Entry
from slurm_gpu.daemon.memory import Memory
from slurm_gpu.errors import UserError
from slurm_gpu.files import write_atomically
from slurm_gpu.model import Job, Snapshot
from slurm_gpu.slurm.reading import Reading

FORMAT = 1
JOBS_PER_USER = 500
_PRIVATE = {"accounts", "jobs", "usage", "users"}
log = logging.getLogger(__name__)


def publish(folder: str, memory: Memory, reading: Reading, snapshot: Snapshot) -> None:
    """One file for each user. Under PrivateData only that user can read it."""
    private = not _PRIVATE.isdisjoint(reading.site.setting("PrivateData").lower().split(","))
    describer = Describer(memory, reading, snapshot)
    chosen: dict[str, list[tuple[Job, int | None]]] = defaultdict(list)
    for job, place in describer.places():
        if job.run or len(chosen[job.request.user]) < JOBS_PER_USER:
            chosen[job.request.user].append((job, place))
    found = reading.find(job.id for jobs in chosen.values() for job, _ in jobs)
    try:
        Path(folder).mkdir(mode=0o755, parents=True, exist_ok=True)
        if os.stat(folder).st_mode & 0o022:
            raise PermissionError("others can write to it")
        written = set()
        for user, jobs in chosen.items():
            with contextlib.suppress(KeyError):  # a user that this machine does not know cannot be given a file
                uid = pwd.getpwnam(user).pw_uid
                entries = [describer.full(job, place, *found[job.id]) for job, place in jobs]
                for preemption in (one for entry in entries for one in entry["preemptions"]) if private else ():
                    preemption.update(for_job=None, cause="another job ranked higher")
                content = json.dumps({"format": FORMAT, "time": snapshot.time, "jobs": entries}).encode()
                path = Path(folder, f"jobs-{uid}.json")
                write_atomically(path, content, mode=0o400 if private else 0o644, sync=False)
                if private:
                    os.chown(path, uid, -1, follow_symlinks=False)
                written.add(path)
        for stale in set(Path(folder).glob("jobs-*.json")) - written:
            stale.unlink()
    except OSError as error:
        log.warning("cannot publish to %s: %s", folder, error)


def read_published(folder: str) -> tuple[float | None, list[Entry]]:
    """When they were published, and the jobs that the caller may see."""
    if not os.path.isdir(folder):
        raise UserError(f"nothing is published in {folder} yet, or it is not shared with this machine")
    time, entries = None, []
    for path in Path(folder).glob("jobs-*.json"):
        with contextlib.suppress(PermissionError, FileNotFoundError):
            document = json.loads(path.read_bytes())
            if document["format"] != FORMAT:
                raise UserError(f"{path} was written by another release of slurm-gpu; use the daemon's release")
            time = document["time"]
            entries += document["jobs"]
    entries.sort(key=lambda entry: (entry["place"] is None, entry["gpu_type"], entry["place"] or 0))
    return time, entries
