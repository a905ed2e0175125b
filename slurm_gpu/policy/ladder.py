"""The SiteFactor values that we use, and how an order is laid on them with few writes."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

MOST_RUNGS = 128
FEWEST_RUNGS = 16
_SITE_FACTOR_LIMIT = 2_000_000_000
_SMALL_PRIMES = 3 * 7 * 11 * 13 * 37 * 41 * 101


def _our_values() -> Iterator[int]:
    """A sparse, fixed set of numbers that nobody would type, so that we know our own even with the state lost."""
    value = 17
    while value < _SITE_FACTOR_LIMIT:
        if value % 10 in (3, 7) and math.gcd(value, _SMALL_PRIMES) == 1:
            yield value
            value += value // 100
        value += 1


_ALL_RUNGS = tuple(_our_values())
OUR_VALUES = frozenset(_ALL_RUNGS)


def leading_ladder(noise: int, limit: int = _SITE_FACTOR_LIMIT) -> tuple[int, ...]:
    """Rising values, far enough apart to outrank `noise` (what age, size and so on can add), none above `limit`.

    Where the limit leaves too few, they are set closer: an order that mostly holds beats a very coarse one.
    """
    rungs = _spaced(max(noise + 1, 1000), limit)
    return rungs if len(rungs) >= FEWEST_RUNGS else _spaced(limit // (FEWEST_RUNGS + 2) + 1, limit)


def blending_ladder(limit: int) -> tuple[int, ...]:
    """Rising values spread evenly up to `limit`."""
    return _spaced(limit // (MOST_RUNGS // 2) + 1, limit)


def _spaced(step: int, limit: int) -> tuple[int, ...]:
    rungs = [0]
    while len(rungs) <= MOST_RUNGS:
        index = bisect_left(_ALL_RUNGS, rungs[-1] + step)
        if index == len(_ALL_RUNGS) or _ALL_RUNGS[index] > limit:
            break
        rungs.append(_ALL_RUNGS[index])
    return tuple(rungs[1:])


def assign_rungs(order: Sequence[str], ladder: Sequence[int], current: Mapping[str, int]) -> dict[str, int]:
    """Falling values for jobs in `order`, leaving a job where it is if that still fits.

    With more jobs than rungs, the last ones share the lowest.
    """
    if not ladder:
        return {}
    place = {value: index for index, value in enumerate(ladder)}
    held = [place.get(current.get(job_id, 0), -1) for job_id in order]
    values = {}
    above = len(ladder)
    for position, job_id in enumerate(order):
        highest = max(0, above - 1)
        lowest = min(highest, len(order) - 1 - position)
        if lowest <= held[position] <= highest:
            above = held[position]
        else:
            following = held[position + 1] if position + 1 < len(order) else -1
            # Leave a gap, so that a later arrival can be put in without moving its neighbours.
            above = max(lowest, (following + highest + 1) // 2 if 0 <= following < highest else highest - 1)
        values[job_id] = ladder[above]
    return values
