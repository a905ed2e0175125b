"""Handing every job back to Slurm's own order."""

import logging
from collections import Counter
from collections.abc import Mapping

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.daemon.actions import Actions
from slurm_gpu.daemon.audit import Audit
from slurm_gpu.daemon.memory import Memory
from slurm_gpu.daemon.state import StateFolder
from slurm_gpu.errors import SlurmError, UserError
from slurm_gpu.model import State
from slurm_gpu.policy.ladder import OUR_VALUES
from slurm_gpu.slurm import control
from slurm_gpu.slurm.commands import Commands
from slurm_gpu.slurm.reader import Reader
from slurm_gpu.slurm.reading import Reading, state_of

_BATCH = 500
log = logging.getLogger(__name__)


def reset_cluster(settings: SchedulerSettings) -> tuple[int, bool]:
    """The number of jobs handed back, and whether a running daemon had to be paused."""
    folder = StateFolder(settings.state_dir)
    running = folder.daemon_is_running()
    if running:
        folder.pause()
    with folder.acting():
        try:
            saved = folder.load_latest()
            actions = Memory.load(settings, saved, folder).actions
        except UserError as error:  # backing out must work whatever the state is in
            log.warning("%s", error)
            actions = Actions()
        recorded = actions.values if actions.serial else None
        cleared = hand_back(Reader(Commands(), settings), Audit(folder.path), recorded)
        if actions.serial and not running:
            actions.values.clear()
            actions.handovers.clear()
            folder.save_intent(actions.dump())
    return cleared, running


def hand_back(reader: Reader, audit: Audit, recorded: Mapping[str, int] | None) -> int:
    """Clear our values and guards, and return how many jobs were touched. `recorded` is None if the state is lost."""
    for name in control.read_reservations():
        if name.startswith(control.GUARD_PREFIX):
            control.drop_guard(name)
    reading, listed = reader.read(), control.read_site_factors()
    # With the state lost we go by guess, unless somebody else uses SiteFactor too.
    guessing = recorded is None and all(value in OUR_VALUES for value in listed.values() if value)
    suspects = _suspects(reading) if guessing else recorded or ()
    ours = [
        job_id
        for _, (job_id, number, *_) in reading.rows()
        if (listed[number] in OUR_VALUES if number in listed else job_id in suspects)
    ]
    refused: dict[str, str] = {}
    for first in range(0, len(ours), _BATCH):
        batch = ours[first : first + _BATCH]
        refused |= reader.backend.set_site_factors(dict.fromkeys(batch, 0))
        for job_id in batch:
            if job_id not in refused:
                audit.record("set_site_factor", job_id, "handed back to Slurm's own order", value=0)
    if refused:
        raise SlurmError(f"Slurm refused to update {len(refused)} of {len(ours)} jobs: {next(iter(refused.values()))}")
    return len(ours)


def _suspects(reading: Reading) -> set[str]:
    """GPU jobs whose priority is high enough to hold one of our values, or is hidden by a hold."""
    lowest, suspects = min(OUR_VALUES), set[str]()
    for facts, rows in reading.queue.items():
        # A job that waits on another has never been eligible, so never raised; nor have an array's unsplit tasks.
        live = state_of(facts) is not State.ENDED and "Dependency" not in facts.reason
        if live and reading.interpreter.request(facts).gpus:
            sharing = Counter(row[1] for row in rows)
            suspects.update(row[0] for row in rows if sharing[row[1]] == 1 and not 0 < row[4] < lowest)
    return suspects
