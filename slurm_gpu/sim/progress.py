"""Progress on stderr, once a run has taken a while."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from slurm_gpu.sim.engine import Progress


@contextmanager
def progress_line() -> Iterator[Progress]:
    """One line that rewrites itself on a terminal, and now and then a new line in a log."""
    on_terminal = sys.stderr.isatty()
    began = time.monotonic()
    due = began + (1 if on_terminal else 10)

    def show(share: float) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + (0.25 if on_terminal else 30)
            text = f"simulating: {share:.0%} of jobs done after {now - began:.0f} s"
            print(text, end="\r" if on_terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if on_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
