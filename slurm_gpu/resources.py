"""The launchers, examples and templates that ship beside the code."""

from pathlib import Path
from typing import Any

import jinja2

_PACKAGE = Path(__file__).parent
# The wheel carries these folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent


def shipped(name: str) -> Path:
    """The path of a file such as `prolog_epilog/slurm-gpu-prolog`."""
    return _ROOT / name


def render(template: str, /, **values: Any) -> str:
    """Fill in a file from `templates/`. HTML templates are escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped("templates")),
        autoescape=jinja2.select_autoescape(["html", "html.j2"]),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
