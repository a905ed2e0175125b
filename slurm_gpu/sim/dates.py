"""Moments in a trace: seconds, or dates in one spelling throughout the file."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import TypeVar

from slurm_gpu.errors import UserError

_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", "")

Result = TypeVar("Result")


class _NotIso(Exception):
    """A date that only a look at the whole file can settle."""


class Dates:
    """Dates with no zone are taken as UTC."""

    def __init__(self, formats: tuple[str, ...]) -> None:
        self.formats = formats

    def seconds(self, text: str) -> float:
        """Raises ValueError with the fix."""
        if self.formats:
            moment = _parse(text, self.formats)
            if moment is None:
                raise ValueError(f"write it like the other dates, as {self.formats[0]}")
        else:
            try:
                moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            except ValueError:
                if any(_parse(text, _with_times(day)) for day in _DAYS):
                    raise _NotIso(text) from None
                raise ValueError(
                    "write seconds, or a date such as 2024-03-31 14:00:00, or give --date-format"
                ) from None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if seconds < 0:
            raise ValueError("write a date from 1970 on")
        return seconds


def check_not_serial(path: str, moments: Collection[float]) -> None:
    """A spreadsheet can save dates as its own count of days, which would pass for seconds."""
    if moments and min(moments) > 36_000 and max(moments) < min(60_000, min(moments) + 3660):  # noqa: SIM102
        if any(moment % 1 for moment in moments):
            raise UserError(
                f"{path}: the times look like a spreadsheet's day numbers; save them as dates, "
                "or if they are seconds say so with --column submit_s=HEADING:s"
            )


def read_with_dates(path: str, date_format: str, read: Callable[[Dates], Result]) -> Result:
    """Read the file under each spelling that fits its first date, and insist that they agree."""
    try:
        return read(Dates((date_format,) if date_format else ()))
    except _NotIso as found:
        first = found.args[0]
    results, failures = [], []
    for day in _DAYS:
        if _parse(first, _with_times(day)):
            try:
                results.append(read(Dates(_with_times(day))))
            except UserError as failure:
                failures.append(failure)
    if not results:
        raise failures[0]
    if results[0] != results[-1]:
        raise UserError(
            f"{path}: {first!r} could have the day or the month first; say which, as --date-format '%d/%m/%Y %H:%M:%S'"
        )
    return results[0]


def _with_times(day: str) -> tuple[str, ...]:
    return tuple(day + time for time in _TIMES)


def _parse(text: str, formats: tuple[str, ...]) -> datetime | None:
    for spelling in formats:
        try:
            return datetime.strptime(text, spelling)
        except ValueError:
            continue
    return None
