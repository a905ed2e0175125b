"""The `pyslurm` backend."""

import os
import pickle
import select
import subprocess
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any

from slurm_gpu.errors import SlurmError
from slurm_gpu.slurm import shell
from slurm_gpu.slurm.commands import Commands
from slurm_gpu.slurm.records import Facts, Layout, NodeFacts, Queue, Row, Size

# Owners can edit a request, so what squeue told us of it is read again this often.
_SIZES_KEPT_SECONDS = 300.0
_IMPORT_SECONDS = 20.0


class Pyslurm(Commands):
    name = "pyslurm"

    def __init__(self) -> None:
        """Raises SlurmError, with the reason, if pyslurm does not work here."""
        self._worker: subprocess.Popen[bytes] | None = None
        self._layouts: dict[str, Layout] = {}
        self._sizes: dict[tuple[str, int], Size] = {}
        self._sizes_read = 0.0
        self.version = self._start()
        ours, slurms = tuple(map(int, self.version.split(".")[:2])), shell.release()
        if ours != slurms:
            self.close()
            raise SlurmError(f"pyslurm {self.version} does not fit Slurm {slurms[0]}.{slurms[1]:02}")

    def read_queue(self, gpu_partitions: Collection[str]) -> Queue:
        answer: tuple[Queue, dict[str, Layout]] = self._call("read_queue")
        queue, self._layouts = answer
        # pyslurm shows --gres and --gpus-per-node, but not --gpus, --gpus-per-task or --gpus-per-socket.
        unclear = {
            facts: queue.pop(facts)
            for facts in list(queue)
            if "gpu" not in facts.size.per_node and any(name in gpu_partitions for name in facts.partition.split(","))
        }
        self._learn_sizes([row for rows in unclear.values() for row in rows])
        for facts, rows in unclear.items():
            by_size: dict[Size | None, list[Row]] = {}
            for row in rows:
                by_size.setdefault(self._sizes.get(row[1:3]), []).append(row)
            for size, alike in by_size.items():
                queue.setdefault(_with_size(facts, size), []).extend(alike)
        return queue

    def _learn_sizes(self, rows: Sequence[Row]) -> None:
        if time.monotonic() - self._sizes_read > _SIZES_KEPT_SECONDS:
            self._sizes, self._sizes_read = {}, time.monotonic()
        if new := {row[1:3] for row in rows} - self._sizes.keys():
            sizes = self.read_sizes({record_number for record_number, _ in new})
            self._sizes.update((key, sizes[key[0]]) for key in new if key[0] in sizes)

    def read_nodes(self) -> list[NodeFacts]:
        nodes: list[NodeFacts] | None = self._call("read_nodes")
        return super().read_nodes() if nodes is None else nodes

    def read_layouts(self, job_ids: Sequence[str]) -> dict[str, Layout]:
        known = {job_id: self._layouts[job_id] for job_id in job_ids if job_id in self._layouts}
        return known | super().read_layouts([job_id for job_id in job_ids if job_id not in known])

    def set_site_factors(self, values: Mapping[str, int]) -> dict[str, str]:
        refused: dict[str, str] = {}
        # pyslurm takes only record numbers, and an array's waiting tasks share one.
        for plain, batch in groupby(values.items(), key=lambda item: item[0].isdecimal()):
            if plain:
                refused |= self._call("set_site_factors", dict(batch), timeout=shell.TIMEOUT_SECONDS + len(values) / 20)
            else:
                refused |= super().set_site_factors(dict(batch))
        return refused

    def close(self) -> None:
        if self._worker is not None:
            with self._worker as worker:
                worker.kill()
            self._worker = None

    def _start(self) -> str:
        self._worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "slurm_gpu.slurm.pyslurm_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, "SLURM_BITSTR_LEN": "0"},
        )
        try:
            return str(self._call("hello", timeout=_IMPORT_SECONDS))
        except SlurmError:
            self.close()
            raise

    def _call(self, function: str, *arguments: Any, timeout: float = shell.TIMEOUT_SECONDS) -> Any:
        if self._worker is None:
            self._start()
        assert self._worker and self._worker.stdin and self._worker.stdout
        try:
            with open(self._worker.stdin.fileno(), "wb", closefd=False) as requests:
                pickle.dump((function, arguments), requests)
            if not select.select([self._worker.stdout], [], [], timeout)[0]:
                raise TimeoutError(f"no answer in {timeout:g} s")
            with open(self._worker.stdout.fileno(), "rb", closefd=False) as answers:
                succeeded, value = pickle.load(answers)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.close()
            raise SlurmError(f"the pyslurm process stopped working: {error}") from error
        if not succeeded:
            raise SlurmError(f"pyslurm: {value}")
        return value


def _with_size(facts: Facts, size: Size | None) -> Facts:
    return facts if size is None else facts._replace(size=size)
