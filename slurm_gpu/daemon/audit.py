"""The audit log: one JSON line for each thing done to the cluster, in files of bounded size."""

import json
import logging
import logging.handlers
import time
from pathlib import Path
from typing import Any

_FILE_BYTES = 8_000_000
_OLD_FILES = 3


class _File(logging.handlers.RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the checkpoint that fails with it."""


class Audit:
    def __init__(self, folder: Path) -> None:
        self._file = _File(folder / "audit.jsonl", maxBytes=_FILE_BYTES, backupCount=_OLD_FILES, delay=True)

    def record(self, action: str, job_id: str, reason: str, **details: Any) -> None:
        entry = {"time": round(time.time(), 3), "action": action, "job": job_id, "reason": reason, **details}
        self._file.handle(logging.makeLogRecord({"msg": json.dumps(entry)}))
