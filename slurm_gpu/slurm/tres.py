"""The one parser of GRES and TRES strings, in all the spellings of Slurm 22.05 to 26.05."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from slurm_gpu.slurm.values import numbers, text

SHARED = ("shard", "mps")  # ways to ask for part of a GPU
_ITEM = re.compile(r"([^,()]+)((?:\([^)]*\))*)")
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d+)?)([KMGTP]?)", re.ASCII | re.IGNORECASE)


class Gres(NamedTuple):
    name: str
    type: str
    amount: int
    indices: tuple[int, ...] = ()


def parse_gres(spec: str) -> list[Gres]:
    """Items such as `gres:gpu:2`, `gres/gpu:a100=2`, `gpu` and `gpu:a100:4(IDX:0-3)`. `cpu=2` is an item too."""
    found = []
    for body, notes in _ITEM.findall(text(spec).replace(":(null)", "")):
        name, *rest = re.split("[:=]", re.sub("^gres[:/]", "", body.strip()))
        amount = _amount(rest[-1]) if rest else None
        if amount is not None:
            rest.pop()
        kind = text(rest[0]) if rest and rest[0] != "no_consume" else ""
        found.append(Gres(name, kind, 1 if amount is None else amount, _indices(notes)))
    return found


def _indices(notes: str) -> tuple[int, ...]:
    """From `(IDX:0,2-3)`, or from the shards taken on each GPU, as in `(0/4,2/4)`."""
    if listed := re.search(r"IDX:([\d,-]+)", notes):
        return tuple(numbers(listed[1]))
    return tuple(index for index, taken in enumerate(re.findall(r"(\d+)/\d+", notes)) if int(taken))


def _amount(word: str) -> int | None:
    match = _AMOUNT.fullmatch(word)
    return None if match is None else int(float(match[1]) * 1024 ** " KMGTP".index(match[2].upper() or " "))


def by_type(items: Iterable[Gres], name: str = "gpu") -> dict[str, int]:
    counts: dict[str, int] = {}
    for item in items:
        if item.name == name and item.amount:
            counts[item.type] = counts.get(item.type, 0) + item.amount
    return counts


def gpus_in_tres(tres: str) -> dict[str, int]:
    """GPUs by type in a TRES total, where a typed GPU is listed twice. The empty type has those of unknown type."""
    counts = by_type(parse_gres(tres))
    untyped = counts.pop("", 0) - sum(counts.values())
    return counts | {"": untyped} if untyped > 0 else counts


def memory_per_node(tres: str) -> int:
    """MB a node, from a TRES total."""
    amounts = {item.name: item.amount for item in parse_gres(tres)}
    return -(-amounts.get("mem", 0) // 2**20 // max(1, amounts.get("node", 1)))
