"""Render the HTML templates of this package. Every value is escaped."""

from functools import cache
from typing import TYPE_CHECKING

from .cells import format_cell

if TYPE_CHECKING:
    import jinja2


def render_template(file_name: str, **values: object) -> str:
    """Return the template `file_name`, filled with `values`."""
    return _get_environment().get_template(file_name).render(values)


@cache
def _get_environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals["format_cell"] = format_cell
    return environment
