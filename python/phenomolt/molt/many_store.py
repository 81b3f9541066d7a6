"""One group's fit as plain data, and the folder that lets a run resume."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from phenomolt import storage
from phenomolt.files import file_name
from phenomolt.findings import DataError, Finding
from phenomolt.folders import OutputFolder
from phenomolt.molt.results import MoltFit
from phenomolt.molt.saving import pack
from phenomolt.records import Calendar
from phenomolt.records.groups import Key
from phenomolt.storage import unpack_finding

_CITED_ROW = re.compile(r"\brow (\d+)")


@dataclass(frozen=True, eq=False)
class GroupFit:
    """A saved fit, with what a run's tables need so that they can be made without rebuilding it."""

    saved: storage.Saved

    @classmethod
    def of(cls, fit: MoltFit) -> "GroupFit":
        records, saved = fit.model.records, pack(fit)
        reasons = records.dropped["reason"].value_counts(sort=True)
        facts = {
            "model": str(fit.model.variant),
            "reason": fit.model.reason,
            "season_start": records.calendar and records.calendar.season_start,
            "records": len(records),
            "active": records.state_counts()["active"],
            "left_out": dict(sorted(reasons.iter_rows())),
        }
        tables = saved.tables | {"group_summary": fit.summary()}
        # The settings become as plain as they would be when read from a file.
        settings = asdict(storage.Saved(saved.kind, saved.settings))["settings"]
        return cls(replace(saved, settings=settings | {"group": facts}, tables=tables))

    @property
    def facts(self) -> dict[str, Any]:
        return self.saved.settings["group"]

    @property
    def summary(self) -> pl.DataFrame:
        return self.saved.tables["group_summary"]

    @property
    def findings(self) -> list[Finding]:
        return [unpack_finding(**fields) for fields in self.saved.settings["warnings"]]

    @property
    def calendar(self) -> Calendar | None:
        return Calendar(self.facts["season_start"]) if self.facts["season_start"] else None

    def restore(self) -> MoltFit:
        return storage.restore(self.saved)


class Folder:
    """A file for each group, which `phenomolt.load` opens like any other saved fit."""

    def __init__(self, out: OutputFolder, by: Sequence[str]) -> None:
        self._out, self._by = out, by

    def paths(self, key: Key) -> list[Path]:
        text = key[0] if len(key) == 1 else list(map(str, key))
        return self._out.group_files(f"{file_name(text)}{storage.SUFFIX}")

    def write(self, key: Key, fit: GroupFit, fingerprint: str, rows: pl.Series) -> None:
        saved = fit.saved
        labels = dict(zip(self._by, map(str, key), strict=True))
        settings = saved.settings | {"key": labels, "fingerprint": fingerprint}
        tables = saved.tables | {"group_rows": rows.to_frame("number")}
        storage.save(replace(saved, settings=settings, tables=tables), self.paths(key)[0])

    def read(self, key: Key, fingerprint: str, rows: pl.Series) -> GroupFit | None:
        """The group's saved fit, unless it is damaged or was made from something else."""
        found = list(filter(Path.exists, self.paths(key)))
        for path in found:
            with suppress(DataError):
                saved = storage.read(path)
                if (
                    saved.settings.get("fingerprint") == fingerprint
                    and "group_rows" in saved.tables
                ):
                    break
        else:
            return None
        old_rows = saved.tables.pop("group_rows").to_series()
        if old_rows.equals(rows) and path == found[0]:
            return GroupFit(saved)
        fit = GroupFit(_renumber(saved, old_rows.to_numpy(), rows.to_numpy()))
        self.write(key, fit, fingerprint, rows)
        return fit

    def keep(self, keys: Iterable[Key]) -> None:
        """Let go of every other fit, which the present records or settings no longer support."""
        self._out.keep_groups(self.paths(key)[0].name for key in keys)


def _renumber(saved: storage.Saved, old: np.ndarray, new: np.ndarray) -> storage.Saved:
    """Follow a group's rows, which move when other groups gain or lose records."""

    def moved(rows: Any) -> Any:
        return new[np.minimum(np.searchsorted(old, rows), len(old) - 1)]

    def reword(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [reword(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() >= {"code", "message", "severity"}:
            message = _CITED_ROW.sub(lambda row: f"row {moved(int(row[1]))}", value["message"])
            return value | {"message": message}
        return {name: reword(item) for name, item in value.items()}

    tables = {
        name: table.with_columns(row=pl.Series(moved(table["row"].to_numpy())))
        for name, table in saved.tables.items()
        if name in ("records", "dropped")
    }
    return replace(saved, settings=reword(saved.settings), tables=saved.tables | tables)
