"""Finds and renders kbuild's own templates."""

from functools import cache
from typing import TYPE_CHECKING

from kbuild.core.installation import DATA_DIR, TEMPLATES_DIR

if TYPE_CHECKING:
    import jinja2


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
