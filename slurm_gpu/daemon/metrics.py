"""Prometheus metrics: a textfile, and a loopback port if the admin asks for one."""

import logging
import time
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, disable_created_metrics, generate_latest

from slurm_gpu.daemon.capacity import capacities
from slurm_gpu.daemon.rounds import Rounds
from slurm_gpu.files import write_atomically

log = logging.getLogger(__name__)

_OF_ROUND = {
    "round": ("round", "The last round saved."),
    "seconds": ("round_seconds", "Time that the last round took, writes aside."),
    "write_seconds": ("write_seconds", "Time that the last round's writes took."),
    "raised": ("raised_jobs", "Jobs at the front."),
    "paused": ("paused", "1 while the daemon is paused."),
}
_OF_POOL = {
    "gpus": ("gpus", "GPUs that Slurm knows of."),
    "busy": ("busy_gpus", "GPUs held by jobs."),
    "stranded": ("stranded_gpus", "Free GPUs that no waiting job can use."),
    "waiting_jobs": ("waiting_jobs", "Eligible pending jobs."),
    "waiting_gpus": ("waiting_gpus", "GPUs that eligible pending jobs ask for."),
    "longest_wait_s": ("longest_wait_seconds", "The longest eligible wait so far."),
}


class Metrics:
    def __init__(self, rounds: Rounds) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.rounds, self.registry = rounds, CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "slurm_gpu_sched", "registry": self.registry}
        self.of_round = {key: Gauge(*about, **shared) for key, about in _OF_ROUND.items()}
        self.of_pool = {key: Gauge(*about, ["pool", "gpu_type"], **shared) for key, about in _OF_POOL.items()}
        self.last_success = Gauge("last_success_timestamp_seconds", "When a round last succeeded.", **shared)
        self.config_ok = Gauge("config_ok", "0 if the last reload was refused.", **shared)
        self.config_ok.set(1)
        self.writes = Counter("writes", "Priority updates.", **shared)
        self.evictions = Counter("evictions", "Jobs chosen for eviction.", **shared)
        self.failures = Counter("failed_rounds", "Rounds that failed.", **shared)
        self.handovers = Counter("handovers", "Hand-overs, by how they ended.", ["outcome"], **shared)

    def serve(self) -> None:
        if self.rounds.settings.metrics_port:
            from prometheus_client import start_http_server

            start_http_server(self.rounds.settings.metrics_port, "127.0.0.1", self.registry)

    def record_round(self, summary: dict[str, Any]) -> None:
        for key, gauge in self.of_round.items():
            gauge.set(summary[key])
        pools = capacities(self.rounds.snapshot)
        for key, gauge in self.of_pool.items():
            gauge.clear()
            for pool in pools:
                gauge.labels(pool.pool, pool.gpu_type).set(getattr(pool, key))
        self.last_success.set(time.time())
        self.writes.inc(summary["writes"])
        self.evictions.inc(summary["evictions"])
        for outcome in ("started", "called_off"):
            self.handovers.labels(outcome).inc(self.rounds.outcomes.pop(outcome, 0))
        self._write()

    def record_failure(self) -> None:
        self.failures.inc()
        self._write()

    def _write(self) -> None:
        if not self.rounds.dry_run:
            path = self.rounds.settings.metrics_file or self.rounds.folder.path / "metrics.prom"
            try:
                write_atomically(path, generate_latest(self.registry), mode=0o644, sync=False)
            except OSError as error:
                log.warning("cannot write the metrics to %s: %s", path, error.strerror)
