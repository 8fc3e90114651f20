"""HTML from the templates beside this file. Everything that goes into them is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("gradfit.display", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)
