"""The one door from results to the code that draws them."""

from importlib import import_module
from typing import Any


def drawing(module: str) -> Any:
    """A module of `phenomolt.report`, which loads matplotlib only when something is drawn."""
    return import_module(f"phenomolt.report.{module}")
