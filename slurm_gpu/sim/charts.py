"""The report's charts, as inline SVG. No user's text is drawn in them."""

import io
from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slurm_gpu.sim.results import Result, percentile

BASELINE_COLOUR = "#5f6b76"
# Okabe and Ito's colours, which stay apart for the colour-blind.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
_TICKS = {1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h", 21600: "6 h", 86400: "1 d", 604800: "1 wk"}
_TICKS |= {2592000: "30 d", 31536000: "1 yr"}
_STYLE = {"svg.fonttype": "none", "font.size": 10, "axes.spines.top": False, "axes.spines.right": False}
_TIME_STEPS = 240

Runs = Mapping[str, Result]  # by label; the baseline comes first


def draw_all(
    runs: Runs, sweep: Mapping[str, Sequence[tuple[float, float]]], load_name: str, gpus: int
) -> dict[str, str]:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        charts = {
            "completion": _distribution(runs, "completion", "Time from submission to completion"),
            "wait": _distribution(runs, "wait", "Wait"),
            "mean_by_width": _by_width(runs, "mean_wait_s", "Mean wait"),
            "max_by_width": _by_width(runs, "max_wait_s", "Longest wait"),
            **_over_time(runs, gpus),
        }
        return charts | ({"sweep": _sweep(sweep, load_name)} if sweep else {})


def _axes(width: float = 5.4, height: float = 3.3) -> Axes:
    axes = Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    colours = [BASELINE_COLOUR, *COLOURS]
    axes.set_prop_cycle(color=colours * 3, linestyle=[style for style in ("-", "--", ":") for _ in colours])
    return axes


def _svg(axes: Axes, name: str) -> str:
    figure = axes.figure
    assert isinstance(figure, Figure)
    short = all(len(label) <= 10 for label in axes.get_legend_handles_labels()[1])
    figure.legend(loc="outside upper left", ncols=int(figure.get_figwidth() // 1.3) if short else 2, frameon=False)
    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": name}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _time_scale(axes: Axes, which: str) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    axes.set(**{f"{which}scale": "log"})
    low, high = axis.get_view_interval()
    low, high = max(0.8, low / 2), max(10.0, high * 1.5)
    axis.set_ticks(list(_TICKS), list(_TICKS.values()))
    axis.set_ticks([], minor=True)
    axes.set(**{f"{which}lim": (low, high)})


def _distribution(runs: Runs, figure: str, name: str) -> str:
    axes = _axes()
    shares = [step / 400 for step in range(401)]
    for label, result in runs.items():
        values = sorted(max(1.0, getattr(outcome, figure)) for outcome in result.outcomes if outcome.tracked)
        axes.plot([percentile(values, share) for share in shares], [100 * share for share in shares], label=label)
    _time_scale(axes, "x")
    axes.set(xlabel=name, ylabel="Jobs within this time (%)", ylim=(0, 101))
    return _svg(axes, name)


def _by_width(runs: Runs, key: str, name: str) -> str:
    axes = _axes()
    thickness = 0.8 / len(runs)
    for place, ((label, result), colour) in enumerate(zip(runs.items(), cycle((BASELINE_COLOUR, *COLOURS)))):
        widths = result.summary["by_width"]
        centres = [index - 0.4 + (place + 0.5) * thickness for index in range(len(widths))]
        axes.bar(centres, [max(1.0, width[key]) for width in widths], thickness, label=label, color=colour)
        axes.set_xticks(range(len(widths)), [str(width["up_to_gpus"]) for width in widths])
    _time_scale(axes, "y")
    axes.set(xlabel="GPUs in the job, up to", ylabel=name)
    return _svg(axes, name)


def _over_time(runs: Runs, gpus: int) -> dict[str, str]:
    first = min(result.outcomes[0].job.submit for result in runs.values())
    last = max(outcome.end or 0.0 for result in runs.values() for outcome in result.outcomes)
    step = max(last - first, 1.0) / _TIME_STEPS
    unit, seconds = ("Days", 86400) if last - first > 3 * 86400 else ("Hours", 3600)
    times = [(index + 0.5) * step / seconds for index in range(_TIME_STEPS)]
    used, asked = _axes(11, 2.7), _axes(11, 2.7)
    for label, result in runs.items():
        stays = [(stay.start, stay.end, stay.gpus) for outcome in result.outcomes for stay in outcome.stays]
        demand = [(outcome.job.submit, outcome.end or last, outcome.job.gpus) for outcome in result.outcomes]
        used.plot(times, mean_in_steps(stays, first, step, _TIME_STEPS), label=label, linewidth=1.2)
        asked.plot(times, mean_in_steps(demand, first, step, _TIME_STEPS), label=label, linewidth=1.2)
    for axes, name in ((used, "GPUs in use"), (asked, "GPUs asked for")):
        axes.axhline(gpus, color="black", linewidth=0.8, linestyle=":", label="cluster")
        axes.set(xlabel=f"{unit} since the first job", ylabel=name, xlim=(0, times[-1]), ylim=(0, None))
    return {"use": _svg(used, "use"), "demand": _svg(asked, "demand")}


def mean_in_steps(spells: Sequence[tuple[float, float, int]], first: float, step: float, steps: int) -> list[float]:
    """The mean number of GPUs in each step of time, from spells of (start, end, GPUs)."""
    changes = [0.0] * (steps + 2)
    for start, end, gpus in spells:
        for moment, change in ((start, gpus), (end, -gpus)):
            index, late = divmod(min(steps, (moment - first) / step), 1)
            changes[int(index)] += change * (1 - late)
            changes[int(index) + 1] += change * late
    return list(accumulate(changes))[:steps]


def _sweep(sweep: Mapping[str, Sequence[tuple[float, float]]], load_name: str) -> str:
    axes = _axes(11, 3.3)
    for label, points in sweep.items():
        axes.plot([load for load, _ in points], [max(1.0, wait) for _, wait in points], marker="o", label=label)
    _time_scale(axes, "y")
    axes.set(xlabel=load_name, ylabel="Mean wait")
    return _svg(axes, "sweep")
