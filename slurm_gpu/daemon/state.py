"""The state folder: round checkpoints, the record of intended actions, and the locks."""

import contextlib
import fcntl
import json
import logging
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from slurm_gpu.errors import UserError
from slurm_gpu.files import write_atomically

FORMAT = 1
log = logging.getLogger(__name__)


class DamagedFile(UserError):
    pass


class StateFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self._paused = self.path / "paused"
        self._intent = self.path / "intent.json"

    def make(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make {self.path}: {error.strerror}; set [scheduler] state_dir") from error

    def numbers(self) -> list[int]:
        """The rounds that have a file, oldest first."""
        if not self.path.exists():
            return []
        names = (file.name.removeprefix("round-").removesuffix(".json") for file in self.path.iterdir())
        return sorted(int(name) for name in names if name.isdecimal())

    def load_round(self, number: int) -> dict[str, Any]:
        try:
            return _read(self._round_file(number))
        except FileNotFoundError:
            raise UserError(
                f"round {number} is not in {self.path}; `slurm-gpu-sched rounds` lists those kept"
            ) from None

    def load_latest(self) -> dict[str, Any] | None:
        """The newest round that is whole."""
        for number in reversed(self.numbers()):
            try:
                return _read(self._round_file(number))
            except DamagedFile as error:
                log.warning("%s; falling back to the round before", error)
            except FileNotFoundError:  # the daemon has just pruned it
                continue
        return None

    def save_round(self, number: int, body: dict[str, Any], keep: int) -> None:
        _write(self._round_file(number), body)
        for old in self.numbers()[:-keep]:
            self._round_file(old).unlink()

    def load_intent(self) -> dict[str, Any] | None:
        try:
            return _read(self._intent)
        except FileNotFoundError:
            return None
        except DamagedFile as error:
            log.warning("%s; going by the last round instead", error)
            return None

    def save_intent(self, body: dict[str, Any]) -> None:
        _write(self._intent, body)

    @property
    def paused(self) -> bool:
        return self._paused.exists()

    def pause(self) -> None:
        """Returns once any round under way has finished."""
        self.make()
        self._paused.touch()
        with self.acting():
            pass

    def resume(self) -> None:
        self._paused.unlink(missing_ok=True)

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """Held by whoever is changing things in Slurm."""
        self.make()
        with (self.path / "acting.lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def as_the_only_daemon(self) -> Iterator[None]:
        self.make()
        with (self.path / "daemon.lock").open("a") as file:
            for _ in range(10):  # `status` holds the lock for an instant
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.03)
            else:
                raise UserError(f"another daemon is already running on {self.path}")
            for leftover in self.path.glob(".*.tmp"):
                leftover.unlink()
            yield

    def daemon_is_running(self) -> bool:
        try:
            with (self.path / "daemon.lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _round_file(self, number: int) -> Path:
        return self.path / f"round-{number:08}.json"


def _encode(body: Any) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def _write(path: Path, body: dict[str, Any]) -> None:
    encoded = _encode(body)
    write_atomically(path, b'{"format":%d,"crc32":%d,"state":%s}\n' % (FORMAT, zlib.crc32(encoded), encoded))


def _read(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise UserError(
                f"{path} is in format {document['format']}, newer than the {FORMAT} that this release reads; "
                "upgrade slurm-gpu, or choose another state_dir. The file is untouched"
            )
        if zlib.crc32(_encode(document["state"])) != document["crc32"]:
            raise ValueError("its checksum is wrong")
        return dict(document["state"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged ({error})") from error
