"""The daemon's life: pacing rounds, riding out failures, signals, and the clean stop."""

import contextlib
import gc
import logging
import select
import signal
import socket
import time
from collections.abc import Callable

from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.daemon.metrics import Metrics
from slurm_gpu.daemon.notify import notify, watchdog_seconds
from slurm_gpu.daemon.reset import hand_back
from slurm_gpu.daemon.rounds import Rounds
from slurm_gpu.daemon.state import StateFolder
from slurm_gpu.errors import SlurmError, UserError
from slurm_gpu.slurm.backend import open_backend

_FOLLOW_SECONDS = 1.0
_LONGEST_BACKOFF_SECONDS = 120.0
_STOP_SECONDS = 5.0
_NEEDS_RESTART = ("state_dir", "backend", "metrics_port")
log = logging.getLogger(__name__)


def run_daemon(load: Callable[[], SchedulerSettings], once: bool, dry_run: bool, from_round: int | None) -> None:
    settings = load()
    # A round makes a few tuples for each job and almost no cycles, so frequent collections only cost time.
    gc.set_threshold(500_000)
    with contextlib.ExitStack() as stack:
        if not dry_run:
            stack.enter_context(StateFolder(settings.state_dir).as_the_only_daemon())
        signals = None if once else stack.enter_context(contextlib.closing(_Signals()))
        backend = stack.enter_context(contextlib.closing(open_backend(settings.backend)))
        daemon = _Daemon(Rounds(settings, backend, dry_run, from_round), load)
        if signals is None:
            daemon.run_once()
        else:
            daemon.run_until_stopped(signals)


class _Signals:
    """Turns signals into something to wait for, so that they take effect between steps and never inside one."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        signal.set_wakeup_fd(self._writer.fileno())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

    def wait(self, seconds: float) -> set[int]:
        ready = select.select([self._reader], [], [], max(0.0, seconds))[0]
        return set(self._reader.recv(64)) if ready else set()

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        self._reader.close()
        self._writer.close()


class _Daemon:
    def __init__(self, rounds: Rounds, load: Callable[[], SchedulerSettings]) -> None:
        self.rounds, self.load = rounds, load
        self.metrics = Metrics(rounds)
        self.failures = 0

    def run_once(self) -> None:
        self._round()
        while self._following():  # leaving now would leave warned jobs waiting for nothing
            time.sleep(_FOLLOW_SECONDS)
            self._follow()

    def run_until_stopped(self, signals: _Signals) -> None:
        self.metrics.serve()
        notify("READY=1")
        due = time.monotonic()
        while True:
            if time.monotonic() >= due:
                began = time.monotonic()
                due = began + self._guarded_round()
                if time.monotonic() > due and not self.failures:
                    log.warning("the round took longer than round_seconds; resting as long as it took")
                    due = 2 * time.monotonic() - began
            self._follow()
            notify("WATCHDOG=1")
            received = signals.wait(
                min(due - time.monotonic(), _FOLLOW_SECONDS if self._following() else watchdog_seconds())
            )
            if received - {signal.SIGHUP}:
                return self._stop()
            if received:
                self._reload()
                due = time.monotonic()

    def _round(self) -> None:
        with self._acting():
            summary = self.rounds.run()
        line = (
            "round {round}: {waiting} waiting, {running} running, {raised} raised, {writes} writes, {evictions} evicted"
        )
        line = line.format_map(summary) + (" (paused)" if summary["paused"] else "")
        log.info("%s in %.2f s", line, summary["seconds"] + summary["write_seconds"])
        notify(f"STATUS={line}")
        self.metrics.record_round(summary)

    def _guarded_round(self) -> float:
        """Returns the time until the next one."""
        interval = self.rounds.settings.round_seconds
        try:
            self._round()
        except (SlurmError, OSError) as error:
            self.failures += 1
            wait = min(interval * 2 ** min(self.failures - 1, 3), max(interval, _LONGEST_BACKOFF_SECONDS))
            log.error("round %d failed, and is tried again in %g s: %s", self.rounds.number + 1, wait, error)
            notify("STATUS=the last round failed")
            self.metrics.record_failure()
            return float(wait)
        if self.failures:
            log.info("recovered after %d failed rounds", self.failures)
        self.failures = 0
        return interval

    def _following(self) -> bool:
        return bool(self.rounds.handovers and self.rounds.memory.actions.handovers)

    def _follow(self) -> None:
        if self.rounds.handovers and self._following():
            try:
                with self._acting():
                    if self.rounds.folder.paused:
                        self.rounds.handovers.call_all_off("the daemon is paused")
                    self.rounds.handovers.advance()
            except OSError as error:
                log.error("cannot record a hand-over: %s", error)

    def _reload(self) -> None:
        old = self.rounds.settings
        try:
            new = self.load()
            for key in _NEEDS_RESTART:
                if getattr(new, key) != getattr(old, key):
                    log.warning("%s changes only on a restart", key)
            self.rounds.reconfigure(new._replace(**{key: getattr(old, key) for key in _NEEDS_RESTART}))
        except UserError as error:
            log.error("keeping the old config: %s", error)
            self.metrics.config_ok.set(0)
        else:
            log.info("config reloaded")
            self.metrics.config_ok.set(1)

    def _stop(self) -> None:
        notify("STOPPING=1")
        rounds = self.rounds
        if rounds.dry_run:
            return
        if rounds.handovers:
            rounds.handovers.call_all_off("the daemon is stopping")
        deadline = time.monotonic() + _STOP_SECONDS
        while self._following() and time.monotonic() < deadline:
            self._follow()
            time.sleep(0.5)
        with self._acting():
            try:
                cleared = hand_back(rounds.reader, rounds.audit, rounds.memory.actions.values)
            except SlurmError as error:
                raise UserError(f"{error}; run `slurm-gpu-sched reset` once Slurm answers again") from error
            rounds.memory.actions.values.clear()
            rounds.save_intent()
        log.info("stopped; handed %d jobs back to Slurm's own order", cleared)

    def _acting(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.rounds.dry_run else self.rounds.folder.acting()
