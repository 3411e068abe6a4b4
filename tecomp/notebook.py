"""The methods by which IPython asks a value for its views. `display` draws those, and is imported on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from tecomp.errors import public


def rich_view(name: str) -> Callable[[Any], str]:
    """A `_repr_html_` or a `_repr_latex_`, which is the function of this name in `display.views`."""
    return public(lambda value: getattr(importlib.import_module("tecomp.display.views"), name)(value))


def text_view(name: str) -> Callable[[Any, Any, bool], None]:
    """A `_repr_pretty_`. IPython asks it of the items of a list too, where the short `repr` reads better."""
    text = rich_view(name)
    return public(lambda value, printer, cycle: printer.text(text(value) if len(printer.stack) == 1 else repr(value)))
