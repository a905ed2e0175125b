"""The example config and the config reference, both made from the one declaration of the settings.

`python -m slurm_gpu.admin.reference`, in a checkout, rewrites the two files.
"""

import json
import math
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slurm_gpu.config.health import HealthSettings
from slurm_gpu.config.scheduler import SchedulerSettings
from slurm_gpu.config.schema import About, settings_of
from slurm_gpu.resources import render

_SECTIONS = {"scheduler": SchedulerSettings, "health": HealthSettings}


def example_config(chosen: Mapping[tuple[str, str], Any] | None = None) -> str:
    """Every setting with its help, commented out unless `chosen` gives it a value."""
    lines = ["# slurm-gpu's settings. A line that is commented out shows the default."]
    for name, section in _SECTIONS.items():
        lines += ["", f"[{name}]"]
        for key, _, default, about in settings_of(section):
            lines += ["", *textwrap.wrap(_help(about), 110, initial_indent="## ", subsequent_indent="## ")]
            value = (chosen or {}).get((name, key))
            lines.append(f"# {key} = {_toml(default)}" if value is None else f"{key} = {_toml(value)}")
    return "\n".join([*lines, ""])


def reference() -> str:
    sections = {
        name: [(key, _toml(default), _help(about)) for key, _, default, about in settings_of(section)]
        for name, section in _SECTIONS.items()
    }
    return render("configuration.md.j2", sections=sections)


def _help(about: About) -> str:
    if about.choices:
        return f"{about.help} One of: {', '.join(about.choices)}."
    if about.minimum is not None and about.maximum is not None:
        return f"{about.help} From {about.minimum:,.10g} to {about.maximum:,.10g}."
    return about.help


def _toml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float):
        return "inf" if math.isinf(value) else f"{value:.12g}"
    return json.dumps(value, ensure_ascii=False)


if __name__ == "__main__":
    Path("etc/slurm-gpu.toml").write_text(example_config())
    Path("docs/configuration.md").write_text(reference())
