"""Draws in ArviZ's container, which is InferenceData before version 1 and a DataTree after."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phenomolt._core import __version__


@dataclass
class Export:
    groups: dict[str, Any] = field(default_factory=dict)
    dims: dict[str, list[str]] = field(default_factory=dict)
    coords: dict[str, Any] = field(default_factory=dict)

    def add(
        self, group: str, name: str, array: np.ndarray, axis: tuple[str, Any] | None = None
    ) -> None:
        """`axis` names and labels the array's last axis, if that is not the draws'."""
        self.groups.setdefault(group, {})[_portable(name)] = array
        if axis is not None:
            self.dims[_portable(name)] = [_portable(axis[0])]
            self.coords[_portable(axis[0])] = axis[1]

    def to_arviz(self) -> Any:
        try:
            import arviz
        except ImportError as error:
            raise ImportError("to_arviz() needs ArviZ: pip install 'phenomolt[arviz]'") from error

        axes: dict[str, Any] = {"dims": self.dims, "coords": self.coords}
        if arviz.__version__.startswith("0."):
            exported = arviz.from_dict(**self.groups, **axes)
        else:
            exported = arviz.from_dict(self.groups, **axes)
        exported.posterior.attrs |= {
            "inference_library": "phenomolt",
            "inference_library_version": __version__,
        }
        return exported


def _portable(name: str) -> str:
    """DataTree and NetCDF read a slash as a path."""
    return name.replace("/", "\N{DIVISION SLASH}")
