"""Renders the templates. Everything is escaped, so that a user's text is never read as markup."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mlflow_imbalance.report import style, text

FILTERS = ("capital", "count", "number", "percent", "quoted", "shortened", "signed")


@cache
def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("mlflow_imbalance.report"),
        autoescape=True,
        undefined=StrictUndefined,
        # Templates are compiled to be used once, and folding constants costs more than it saves.
        optimized=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {name: getattr(text, name) for name in FILTERS}
    templates.filters["metric"] = text.title
    templates.globals |= {"style": style, "zip": zip, "component_title": text.component_title}
    return templates


def render(template: str, **values: Any) -> str:
    return environment().get_template(template).render(values)
