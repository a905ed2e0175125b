"""Reading a job's consent to preemption from its comment."""

import functools
import re

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.model import Terms

MARK = "gpu-sched:"
SIGNALS = ("USR1", "USR2", "HUP", "INT", "QUIT", "ALRM", "URG", "XCPU", "WINCH", "CONT")


@functools.lru_cache(maxsize=1024)
def _options(comment: str) -> dict[str, str] | None:
    words = re.split("[;\n]", comment.partition(MARK)[2])[0].split()
    if "preempt" not in words:
        return None
    return {key: value for key, _, value in (word.partition("=") for word in words if word != "preempt")}


def read_terms(comment: str, settings: SchedulerSettings) -> Terms | None:
    """None if the comment does not opt in. Raises ValueError if it tries to but is wrong: that is no consent."""
    options = _options(comment)
    if options is None:
        return None
    if unknown := sorted(options.keys() - {"signal", "to", "grace"}):
        raise ValueError(f"its comment has {unknown[0]!r}, but only signal=, to= and grace= are known")
    signal = options.get("signal", "").upper().removeprefix("SIG")
    if "signal" in options and signal not in SIGNALS:
        raise ValueError(f"its comment's signal must be one of {', '.join(SIGNALS)}")
    if options.get("to", "steps") not in ("batch", "steps"):
        raise ValueError("its comment's to= must be batch or steps")
    if not re.fullmatch("[0-9]{1,9}", options.get("grace", "0")):
        raise ValueError("its comment's grace= must be a whole number of seconds")
    grace = float(options.get("grace", settings.default_grace_seconds if signal else 0))
    return Terms(signal, options.get("to") == "batch", min(grace, settings.max_grace_seconds))
