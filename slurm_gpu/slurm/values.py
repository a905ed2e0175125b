"""Slurm's ways of writing times, durations, host lists and `Key=Value` records."""

import functools
import pwd
import re

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

_NOTHING = frozenset(("", "(null)", "N/A", "None", "NONE", "none", "None assigned", "Unknown"))
_DURATION = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?(?:\.\d+)?", re.ASCII)


def text(value: str) -> str:
    return "" if value in _NOTHING else value


def number(value: str) -> int:
    """Zero for `N/A`, `*`, `Unknown` and the like."""
    return int(value) if value.isdecimal() else 0


def duration(value: str) -> int | None:
    """Seconds in M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. None for `UNLIMITED`, `Partition_Limit` and the like."""
    match = _DURATION.fullmatch(value)
    if match is None:
        return None
    days, first, second, third = (int(part or 0) for part in match.groups())
    if match[1] is None and match[4] is None:
        return first * 60 + second
    return days * 86400 + first * 3600 + second * 60 + third


@functools.lru_cache(maxsize=8192)
def hosts(hostlist: str) -> tuple[str, ...]:
    hostlist = text(hostlist)
    if "[" not in hostlist:
        return tuple(filter(None, hostlist.split(",")))
    return tuple(NodeSet(hostlist, resolver=RESOLVER_NOGROUP))


def numbers(ranges: str) -> list[int]:
    """The numbers in a list such as `0-3,8` or `1-9:2`."""
    found: list[int] = []
    for first, last, step in re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", ranges):
        found += range(int(first), int(last or first) + 1, int(step or 1))
    return found


def record(line: str) -> dict[str, str]:
    """One line of `scontrol --oneliner`. Only for records that hold no user's text."""
    return dict(reversed(re.findall(r"(\w+)=(\S*)", line)))


@functools.cache
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
