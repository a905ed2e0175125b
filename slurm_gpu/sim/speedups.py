"""How much faster a job runs on more GPUs."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from pathlib import Path

from slurm_gpu.errors import UserError
from slurm_gpu.sim.table import open_table, plain

# A job with no measured curve follows Amdahl's law.
_SERIAL_SHARE = 0.05
_MOST_GPUS = 64
_AMDAHL = [gpus / (1 + _SERIAL_SHARE * (gpus - 1)) for gpus in range(1, _MOST_GPUS + 1)]


def speeds_for(model: str, gpus: int, curves: Mapping[str, Sequence[float]]) -> list[float]:
    """Its speed on 1, 2, 3 ... GPUs, where that on the `gpus` that it asked for is 1. Past its end a curve is flat."""
    curve = list(curves.get(plain(model), _AMDAHL))
    curve += curve[-1:] * (gpus - len(curve))
    return [speed / curve[gpus - 1] for speed in curve]


def read_speedups(folder: str) -> dict[str, list[float]]:
    """One MODEL.csv for each model, with a column for each GPU count. Of several batch sizes, the last row counts."""
    files = sorted(path for path in Path(folder).iterdir() if path.suffix.lower() == ".csv")
    if not files:
        raise UserError(f"{folder}: no .csv file of speeds")
    return {plain(path.stem): _read_curve(str(path)) for path in files}


def _read_curve(path: str) -> list[float]:
    measured: dict[int, float] = {}
    with open_table(path, {str(gpus): (str(gpus),) for gpus in range(1, 1025)}, ["1"]) as table:
        for row in table.rows():
            speeds = {
                int(gpus): table.read(row, gpus, table.number) for gpus in table.positions if table.text(row, gpus)
            }
            if speeds.get(1):
                measured = {gpus: speed for gpus, speed in speeds.items() if speed}
    if not measured:
        raise UserError(f"{path}: no row has a speed on 1 GPU")
    counts = sorted(measured)
    curve = [measured[1]]
    for gpus in range(2, counts[-1] + 1):
        below, above = counts[bisect_left(counts, gpus) - 1], counts[bisect_left(counts, gpus)]
        curve.append(measured[below] + (measured[above] - measured[below]) * (gpus - below) / (above - below))
    return curve
