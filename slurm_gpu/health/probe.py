"""Reading the GPUs: through NVML in a child process that can be abandoned, or from recorded readings."""

import json
import os
import select
import signal
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from slurm_gpu.health.processes import MAX_PID, read_process, uptime
from slurm_gpu.health.readings import HUNG, PROBE_FAILED, TOO_SLOW, Gpu, Readings, load_readings
from slurm_gpu.health.records import plain, typed

_HUNG_SHARE = 2 / 3
_SHUTDOWN_SECONDS = 0.5


class ProbeError(Exception):
    """The probe will give no more answers. The argument is the error for the readings."""


class Probe(Protocol):
    def identify(self) -> Readings: ...
    def health(self, gpu: Gpu) -> Gpu: ...
    def usage(self, gpu: Gpu) -> Gpu: ...
    def close(self) -> None: ...


class RecordedProbe:
    """Reads the file anew each time, and drops processes that have gone, as a driver would."""

    def __init__(self, path: str) -> None:
        self._path = path

    def identify(self) -> Readings:
        readings = load_readings(self._path)
        return Readings(readings.gpus, readings.error, readings.driver, readings.uptime)

    def health(self, gpu: Gpu) -> Gpu:
        return self._without_dead_clients(gpu)

    def usage(self, gpu: Gpu) -> Gpu:
        now = (each for each in self.identify().gpus if each.uuid == gpu.uuid)
        return self._without_dead_clients(next(now, gpu))

    def close(self) -> None:
        pass

    @staticmethod
    def _without_dead_clients(gpu: Gpu) -> Gpu:
        def is_listed(pid: int) -> bool:
            return not 0 < pid <= MAX_PID or ((process := read_process(pid)) is not None and not process.dying)

        return gpu._replace(clients=gpu.clients and tuple(each for each in gpu.clients if is_listed(each.pid)))


class NvmlProbe:
    """A call can block in the kernel, where no signal reaches it, so the child is never waited for at length."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._hung_seconds = (deadline - uptime()) * _HUNG_SHARE
        self._in_nvml = False  # a stall before that is the file system's, not the driver's
        self._stuck = False
        requests, self._requests = os.pipe()
        self._replies, replies = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            _serve(requests, replies)
        os.close(requests)
        os.close(replies)

    def identify(self) -> Readings:
        readings: Readings = typed(Readings, self._call("identify"))
        return readings

    def health(self, gpu: Gpu) -> Gpu:
        read: Gpu = typed(Gpu, self._call("health", gpu))
        return read

    def usage(self, gpu: Gpu) -> Gpu:
        read: Gpu = typed(Gpu, self._call("usage", gpu))
        return read

    def close(self) -> None:
        os.close(self._requests)
        # The pipe ends when the child does, and only then is it safe to wait for it.
        if not self._stuck and self._is_readable(_SHUTDOWN_SECONDS) and not os.read(self._replies, 1):
            os.waitpid(self.pid, 0)
        else:
            os.kill(self.pid, signal.SIGKILL)
        os.close(self._replies)

    def _is_readable(self, seconds: float) -> bool:
        return bool(select.select([self._replies], [], [], max(0.0, seconds))[0])

    def _call(self, method: str, *gpus: Gpu) -> Any:
        try:
            os.write(self._requests, json.dumps([method, *plain(gpus)]).encode() + b"\n")
        except BrokenPipeError:
            raise ProbeError(PROBE_FAILED) from None
        received = b""
        while not received.endswith(b"\n"):
            heard = uptime()
            if not self._is_readable(self._deadline - heard):
                self._stuck = True
                raise ProbeError(HUNG if self._in_nvml and self._deadline - heard >= self._hung_seconds else TOO_SLOW)
            if not (more := os.read(self._replies, 1 << 16)):
                raise ProbeError(PROBE_FAILED)
            self._in_nvml = True
            received += more
        reply = json.loads(received)
        if isinstance(reply, str):
            raise ProbeError(f"{PROBE_FAILED}: {reply}")
        return reply


def _serve(requests: int, replies: int) -> NoReturn:
    """The child. A space shows progress; a line is an answer."""
    try:
        # slurmd waits until the hook's output is closed, so a stuck child must not hold it.
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        low, high = sorted((requests, replies))
        os.closerange(3, low)
        os.closerange(low + 1, high)
        os.closerange(high + 1, 4096)
        from slurm_gpu.health.nvml import Nvml

        nvml = Nvml(lambda: os.write(replies, b" "))
        methods: dict[str, Callable[..., Any]] = {"identify": nvml.identify, "health": nvml.health, "usage": nvml.usage}
        os.write(replies, b" ")
        with open(requests, "rb") as lines:
            for method, *gpus in map(json.loads, lines):
                answer = methods[method](*(typed(Gpu, gpu) for gpu in gpus))
                os.write(replies, json.dumps(plain(answer)).encode() + b"\n")
        nvml.close()
    except Exception as error:
        os.write(replies, json.dumps(repr(error)).encode() + b"\n")
    finally:
        os._exit(0)
