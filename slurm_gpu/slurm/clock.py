"""slurmctld's clock. Every time in the ledger is on it, even where this machine's differs or is stepped."""

import re
import time

from slurm_gpu.errors import SlurmError
from slurm_gpu.slurm import shell

_KEPT_SECONDS = 300.0
_SAME_SECONDS = 2.0


class ControllerClock:
    def __init__(self) -> None:
        self._asked = -_KEPT_SECONDS  # on the monotonic clock
        self._our_offset = self._its_offset = 0.0  # from the monotonic clock

    def now(self) -> float:
        before = time.monotonic()
        our_offset = time.time() - before
        if before - self._asked > _KEPT_SECONDS or abs(our_offset - self._our_offset) > _SAME_SECONDS:
            found = re.search(r"output at .*\((\d+)\)", shell.run("sdiag"))
            if found is None:
                raise SlurmError("sdiag did not give slurmctld's time")
            self._asked, self._our_offset = time.monotonic(), our_offset
            agrees = before - _SAME_SECONDS <= int(found[1]) - our_offset <= self._asked + _SAME_SECONDS
            self._its_offset = our_offset if agrees else int(found[1]) + 0.5 - self._asked
        return time.monotonic() + self._its_offset
