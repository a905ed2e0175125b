"""How a setting is declared, and how a value from the file is checked against its declaration.

A section is a NamedTuple whose fields are `Annotated[type, About(...)]`. The hooks import this, so it stays light.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, get_args, get_origin


class About(NamedTuple):
    """A setting's help, and the limits on its value (on each item, for a list or a table)."""

    help: str
    minimum: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    path: bool = False  # absolute, or empty where the default is


class Setting(NamedTuple):
    key: str
    kind: Any
    default: Any
    about: About


_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def settings_of(section: Any) -> Iterator[Setting]:
    for key, annotation in section.__annotations__.items():
        kind, about = get_args(annotation)
        yield Setting(key, kind, section._field_defaults[key], about)


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    names = sorted(known)
    close = get_close_matches(word, names, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of: {', '.join(names)}"


def convert(value: Any, kind: Any, about: About) -> Any:
    """The value in its declared type. Raises ValueError with the fix."""
    origin = get_origin(kind)
    if origin is tuple:
        if not isinstance(value, list):
            raise ValueError("write a list, in [square brackets]")
        return tuple(convert(item, get_args(kind)[0], about) for item in value)
    if origin is Mapping:
        if not isinstance(value, dict):
            raise ValueError("write a table, as { name = value }")
        return {name: convert(item, get_args(kind)[1], about) for name, item in value.items()}
    if kind is float and type(value) is int and abs(value) < 2**63:
        value = float(value)
    if type(value) is not kind or value != value:
        raise ValueError(f"write {_KIND_NAMES[kind]}")
    if about.minimum is not None and value < about.minimum:
        raise ValueError(f"use {about.minimum:g} or more")
    if about.maximum is not None and value > about.maximum:
        raise ValueError(f"use {about.maximum:g} or less")
    if about.choices and value not in about.choices:
        raise ValueError(suggestion(value, about.choices))
    if about.path and (not value.startswith("/") or "\0" in value):
        raise ValueError("use an absolute path")
    return value
