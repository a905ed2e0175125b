"""Finding and reading the config file."""

import os
import tomllib
from typing import Any, TypeVar

from slurm_gpu.config.schema import convert, settings_of, suggestion
from slurm_gpu.errors import ConfigError

SECTIONS = ("scheduler", "health")
FILE_NAME = "slurm-gpu.toml"
_SLURM_CONF_DEFAULTS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf")

Section = TypeVar("Section")


def find_config(named: str | None = None) -> str | None:
    """The file in use: the one named, or SLURM_GPU_CONFIG, or the one beside slurm.conf. None means defaults."""
    if chosen := named or os.environ.get("SLURM_GPU_CONFIG"):
        return chosen
    beside = (os.path.join(os.path.dirname(conf), FILE_NAME) for conf in slurm_conf_places())
    return next(filter(os.path.lexists, beside), None)


def slurm_conf_places() -> tuple[str, ...]:
    in_use = os.environ.get("SLURM_CONF")
    return (in_use,) if in_use else _SLURM_CONF_DEFAULTS


def load_section(section: type[Section], name: str, named: str | None = None) -> Section:
    """Read one section, reporting all its mistakes together. A mistake in another section does not stop it."""
    path = find_config(named)
    if path is None:
        return section()
    document = _parse(path)
    problems = [
        f"{key}: "
        + (
            f"unknown section; {suggestion(key, SECTIONS)}"
            if isinstance(value, dict)
            else "move it under its [section]"
        )
        for key, value in document.items()
        if key not in SECTIONS or not isinstance(value, dict)
    ]
    declared = {setting.key: setting for setting in settings_of(section)}
    given = document.get(name)
    values = {}
    for key, value in given.items() if isinstance(given, dict) else ():
        if key not in declared:
            problems.append(f"[{name}] {key}: unknown setting; {suggestion(key, declared)}")
        elif not (value == declared[key].default == ""):
            try:
                values[key] = convert(value, declared[key].kind, declared[key].about)
            except ValueError as fix:
                problems.append(f"[{name}] {key} = {value!r}: {fix}")
    if problems:
        raise ConfigError("\n".join(f"{path}: {problem}" for problem in problems))
    return section(**values)


def _parse(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            return tomllib.loads(file.read().decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the config file: {error.strerror}") from error
    except ValueError as error:
        raise ConfigError(f"{path}: not valid TOML in UTF-8: {error}") from error
