"""Files that ship with the package, and the one way that templates are rendered."""

from functools import cache
from pathlib import Path

import jinja2

PACKAGE = Path(__file__).resolve().parent
# A wheel holds these inside the package; a checkout keeps them beside it.
_DATA = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent
TEMPLATES = _DATA / "templates"
BOARDS_FILE = _DATA / "boards.yaml"


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([PACKAGE, TEMPLATES]),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2"], default_for_string=False),
        optimized=False,  # a template is rendered a few times, and optimising it takes longer
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(template: str, /, **values: object) -> str:
    """Render a template named relative to the package or to templates/."""
    return _environment().get_template(template).render(values)
