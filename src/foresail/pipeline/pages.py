"""Renders the templates. In HTML, every value is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from foresail.core.decision import format_rate
from foresail.times import iso, length

_TEMPLATES = Environment(
    loader=PackageLoader("foresail.pipeline"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"iso": iso, "duration": length, "rate": format_rate, "show": format}
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
