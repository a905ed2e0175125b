"""One line for each thing worth knowing, to stderr and to syslog or the log file."""

import contextlib
import os
import syslog
import time
from collections.abc import Sequence

from slurm_gpu.health.findings import Finding, Verdict, worst_first
from slurm_gpu.health.state import Store
from slurm_gpu.text import printable

_MAX_REMEMBERED = 512
_PRIORITIES = {Verdict.FAULT: syslog.LOG_ERR, Verdict.OK: syslog.LOG_INFO}


class Log:
    def __init__(self, source: str, path: str = "") -> None:
        self.source = source
        self.path = path

    def say(self, message: str, priority: int = syslog.LOG_WARNING) -> None:
        line = printable(f"{self.source}: {message}")
        with contextlib.suppress(OSError):
            os.write(2, f"slurm-gpu: {line}\n".encode())
        if self.path:
            with contextlib.suppress(OSError), open(self.path, "a", encoding="utf-8") as file:
                file.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S')} {line}\n")
                return
        syslog.openlog("slurm-gpu", 0, syslog.LOG_DAEMON)
        syslog.syslog(priority, line)

    def once(self, message: str, store: Store) -> None:
        """Once a boot."""
        if message not in store.state.logged:
            self.say(message)
            store.update(lambda state: state._replace(logged=(*state.logged, message)))

    def findings(self, findings: Sequence[Finding], store: Store, report_only: bool, repeat_faults: bool) -> None:
        """Events are logged as they come. A condition is logged once, and again only if it clears and returns."""
        conditions = {}
        for found in worst_first(findings):
            mode = " (report only)" if report_only and found.verdict is Verdict.FAULT else ""
            line = f"{found.verdict}{mode}: {found}"
            if found.fleeting or (repeat_faults and found.verdict is Verdict.FAULT):
                self.say(line, _PRIORITIES.get(found.verdict, syslog.LOG_WARNING))
            elif found.verdict is not Verdict.OK:
                conditions[f"{found.check} {found.gpu} {line}"] = line, found.verdict
        cleared = tuple(f"{found.check} {found.gpu} " for found in findings if found.verdict is Verdict.OK)
        kept = [key for key in store.state.logged if key in conditions or not key.startswith(cleared)]
        new = [key for key in conditions if key not in kept]
        for key in new:
            line, verdict = conditions[key]
            self.say(line, _PRIORITIES.get(verdict, syslog.LOG_WARNING))
        if (logged := (*kept, *new)[-_MAX_REMEMBERED:]) != store.state.logged:
            store.update(lambda state: state._replace(logged=logged))
        for problem in store.problems:
            self.say(problem)
