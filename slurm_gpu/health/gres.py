"""One node's GPUs in gres.conf, which decides the device behind each of Slurm's indices."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from slurm_gpu.errors import UserError

_FOLDERS = ("/etc/slurm", "/run/slurm/conf", "/etc/slurm-llnl", "/usr/local/etc")
_DEVICE_FILE = r"/nvidia(\d+)$"
_MAX_FILES = 4096
_MAX_INCLUDE_DEPTH = 8


class Entry(NamedTuple):
    file: str
    gpu_type: str = ""

    @property
    def minor(self) -> int | None:
        found = re.search(_DEVICE_FILE, self.file) or re.search(_DEVICE_FILE, os.path.realpath(self.file))
        return int(found[1]) if found else None


class Gres(NamedTuple):
    entries: tuple[Entry, ...] = ()  # in the order written
    autodetect: str = ""

    @property
    def is_other_vendor(self) -> bool:
        if self.entries:
            return any(entry.minor is None for entry in self.entries)
        return self.autodetect in ("rsmi", "oneapi", "nrt")


def find_gres_conf(named: str) -> str:
    in_use = os.environ.get("SLURM_CONF")
    paths = (os.path.join(folder, "gres.conf") for folder in ([os.path.dirname(in_use)] if in_use else _FOLDERS))
    return named or next(filter(os.path.exists, paths), "")


def _ranges(text: str) -> Iterator[tuple[int, int, int]]:
    """First, last and width of each part of `01-04,7`."""
    for part in text.split(","):
        first, _, last = part.partition("-")
        if not (first.isdecimal() and (last or first).isdecimal()):
            raise ValueError(f"[{text}] is not a range such as [0-3,6]")
        yield int(first), int(last or first), len(first)


def _items(hostlist: str) -> list[str]:
    return re.findall(r"(?:\[[^\]]*\]|[^,])+", hostlist)


def _expand(item: str) -> list[str]:
    head, bracket, rest = item.partition("[")
    if not bracket:
        return [item]
    inside, _, tail = rest.partition("]")
    ranges, ends = list(_ranges(inside)), _expand(tail)
    if sum(abs(last - first) + 1 for first, last, _ in ranges) * len(ends) > _MAX_FILES:
        raise ValueError(f"{item} names over {_MAX_FILES} files")
    return [f"{head}{n:0{width}}{end}" for first, last, width in ranges for n in range(first, last + 1) for end in ends]


def _names(item: str, node: str) -> bool:
    """Whether a hostlist item names the node. A general library would cost a hook half its time to import."""
    head, bracket, rest = item.partition("[")
    if not bracket or not node.startswith(head):
        return item == node
    inside, _, tail = rest.partition("]")
    left = node[len(head) :]
    return any(
        first <= int(digits) <= last and digits == f"{int(digits):0{width}}" and _names(tail, left[len(digits) :])
        for first, last, width in _ranges(inside)
        for digits in (left[:length] for length in range(1, len(left) + 1))
        if digits.isdecimal()
    )


def _lines(path: str, depth: int = 0) -> Iterator[dict[str, str]]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = re.sub(r"\\[ \t]*\n", "", re.sub(r"#.*", "", file.read()))
    for line in text.split("\n"):
        words = line.split()
        if len(words) == 2 and words[0].lower() == "include" and depth < _MAX_INCLUDE_DEPTH:
            yield from _lines(os.path.join(os.path.dirname(path), words[1]), depth + 1)
        elif words:
            yield {key.lower(): value.strip('"') for key, value in re.findall(r'(\w+)\s*=\s*("[^"]*"|\S+)', line)}


def read_gres(path: str, node: str) -> Gres:
    """With no path, nothing is known."""
    entries: list[Entry] = []
    autodetect = {}
    try:
        for line in _lines(path) if path else ():
            if "nodename" in line and not any(_names(item, node) for item in _items(line["nodename"])):
                continue
            if "autodetect" in line:
                autodetect["nodename" in line] = line["autodetect"].lower()
            if line.get("name", "").lower() == "gpu":
                files = [file for item in _items(line.get("file") or line.get("files", "")) for file in _expand(item)]
                # A MIG device is its GPU's file, then its own.
                entries += (
                    Entry(file, line.get("type", "")) for file in files or _items(line.get("multiplefiles", ""))[:1]
                )
    except OSError as error:
        raise UserError(f"{error.filename}: cannot read it: {error.strerror}") from error
    except ValueError as error:
        raise UserError(f"{path}: {error}") from error
    chosen = autodetect.get(True) or autodetect.get(False, "")
    return Gres(tuple(entries), "" if chosen == "off" else chosen)
