"""State that a release has written must open, whole, in every later one."""

import json
from pathlib import Path

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.daemon.memory import Memory
from slurm_gpu.daemon.state import StateFolder


def test_format_1_opens_whole():
    folder = StateFolder(str(Path(__file__).with_name("state-format-1")))
    saved = folder.load_latest()
    memory = Memory.load(SchedulerSettings(policy="adaptive", owner="account"), saved, folder)
    assert memory.ledger.records["1"].service(memory.charged_until) == 4
    assert [(h.job_id, h.stage, h.victims[0].terms.grace) for h in memory.actions.handovers] == [("3", "grace", 30)]
    again = json.loads(json.dumps(memory.dump()))
    again["actions"]["serial"] = saved["actions"]["serial"]
    assert again | {"summary": saved["summary"]} == saved
