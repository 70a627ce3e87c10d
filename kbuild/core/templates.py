"""Finds and renders kbuild's own templates."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2

PACKAGE_DIR = Path(__file__).parent.parent
# A wheel carries the checkout's templates/ and build.ninja.in inside the package.
IS_CHECKOUT = not (PACKAGE_DIR / "_data").is_dir()
DATA_DIR = PACKAGE_DIR.parent if IS_CHECKOUT else PACKAGE_DIR / "_data"
TEMPLATES_DIR = DATA_DIR / "templates"


@cache
def environment() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([TEMPLATES_DIR, DATA_DIR]),
        autoescape=jinja2.select_autoescape(["html.j2"], default_for_string=False),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render(template: str, /, **values: object) -> str:
    return environment().get_template(template).render(values)
