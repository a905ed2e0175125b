"""What `doctor` finds."""

from typing import Literal, NamedTuple

Verdict = Literal["ok", "warn", "fail", "unchecked"]


class Diagnosis(NamedTuple):
    check: str
    verdict: Verdict
    message: str
    fix: str = ""
