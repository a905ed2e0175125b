"""Typed records to and from versioned JSON, naming the place of any mistake."""

import json
from types import MappingProxyType, UnionType
from typing import Any, TypeVar

from slurm_gpu.config.schema import suggestion
from slurm_gpu.errors import UserError

MAX_FILE_BYTES = 8 << 20
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}

Record = TypeVar("Record")


class NewerFormatError(UserError):
    """A later release wrote the file."""


def plain(value: Any) -> Any:
    """The value with each record turned into a dict."""
    if isinstance(value, tuple):
        items = map(plain, value)
        return dict(zip(value._fields, items, strict=True)) if hasattr(value, "_fields") else list(items)
    if isinstance(value, dict | MappingProxyType):
        return {key: plain(item) for key, item in value.items()}
    return value


def typed(kind: Any, value: Any, place: str = "") -> Any:
    """The reverse of `plain`. Raises ValueError."""
    if type(value) is kind and (kind is str or abs(value) < 2**64):
        return value
    if kind in _KIND_NAMES:
        if kind is float and type(value) is int and abs(value) < 2**64:
            return float(value)
        raise ValueError(f"{place}: expected {_KIND_NAMES[kind]}, found {json.dumps(value)[:40]}")
    if isinstance(kind, UnionType):
        return None if value is None else typed(kind.__args__[0], value, place)
    origin = getattr(kind, "__origin__", None)
    if origin is tuple:
        if not isinstance(value, list):
            raise ValueError(f"{place}: expected a list")
        return tuple(typed(kind.__args__[0], item, f"{place}[{index}]") for index, item in enumerate(value))
    if origin is None and issubclass(kind, str):
        return kind(value)
    if not isinstance(value, dict):
        raise ValueError(f"{place or 'the file'}: expected an object")
    if origin is not None:
        return {key: typed(kind.__args__[1], item, f"{place}.{key}") for key, item in value.items()}
    return _record(kind, value, f"{place}." if place else "")


def _record(kind: Any, value: dict[str, Any], prefix: str) -> Any:
    fields = kind.__annotations__
    if unknown := value.keys() - fields.keys():
        raise ValueError(f"{prefix}{min(unknown)}: unknown key; {suggestion(min(unknown), fields)}")
    if missing := fields.keys() - value.keys() - kind._field_defaults.keys():
        raise ValueError(f"{prefix}{min(missing)} is missing")
    return kind(**{key: typed(fields[key], item, prefix + key) for key, item in value.items()})


def dump(record: Any, version: int, indent: int | None = None) -> bytes:
    """Top-level fields at their default are left out."""
    defaults = record._field_defaults
    fields = {key: value for key, value in record._asdict().items() if key not in defaults or value != defaults[key]}
    return json.dumps({"format": version, **plain(fields)}, indent=indent).encode() + b"\n"


def load(kind: type[Record], version: int, path: str) -> Record:
    """Read a file that `dump` wrote. Raises OSError or UserError."""
    with open(path, "rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path}: larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        document = json.loads(content)
        found = document.pop("format", None) if isinstance(document, dict) else None
        if type(found) is int and found > version:
            raise NewerFormatError(f"{path}: format {found} needs a newer slurm-gpu; this one reads format {version}")
        if found != version:
            raise ValueError(f'expected a JSON object with "format": {version}')
        record: Record = typed(kind, document)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from error
    return record
