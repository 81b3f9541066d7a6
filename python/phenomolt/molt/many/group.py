"""One group's fit as plain data, which is small and can come back from any worker."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from phenomolt.findings import Finding
from phenomolt.molt.analysis.description import shown_names
from phenomolt.molt.fit import MoltFit, restore
from phenomolt.records import Calendar
from phenomolt.results.schema import read_finding, write_finding
from phenomolt.storage import Saved


@dataclass(frozen=True, eq=False)
class GroupFit:
    """A saved fit, with what a run's tables need so that they can be made without rebuilding it."""

    saved: Saved

    @classmethod
    def of(cls, fit: MoltFit) -> Self:
        saved, reasons = fit.pack(), fit.dropped["reason"].value_counts(sort=True)
        facts = {
            "model": str(fit.variant),
            "reason": fit.reason,
            "season_start": fit.calendar and fit.calendar.season_start,
            "records": fit.records.height,
            "active": int(fit.observations.is_active.sum()),
            "shown": shown_names(fit),
            "left_out": dict(sorted(reasons.iter_rows())),
        }
        tables = saved.tables | {"group_summary": fit.summary()}
        return cls(replace(saved, settings=saved.settings | {"group": facts}, tables=tables))

    def with_rows(self, rows: pl.Series) -> Saved:
        """With the numbers that the group's rows have in the table."""
        return replace(self.saved, tables=self.saved.tables | {"group_rows": rows.to_frame("row")})

    @classmethod
    def at_rows(cls, saved: Saved, rows: pl.Series) -> Self:
        """The inverse. A group's rows move when other groups gain or lose records."""
        tables, settings = dict(saved.tables), dict(saved.settings)
        old, new = tables.pop("group_rows")["row"].to_numpy(), rows.to_numpy()

        def moved(numbers: Any) -> np.ndarray:
            return new[np.minimum(np.searchsorted(old, numbers), len(old) - 1)]

        def followed(finding: Finding) -> Finding:
            if finding.cited is None:
                return finding
            cited = replace(finding.cited, rows=tuple(moved(finding.rows).tolist()))
            return replace(finding, cited=cited)

        for name in ("records", "dropped"):
            tables[name] = tables[name].with_columns(row=moved(tables[name]["row"].to_numpy()))
        for name in ("warnings", "record_findings"):
            settings[name] = [write_finding(followed(read_finding(x))) for x in settings[name]]
        return cls(replace(saved, settings=settings, tables=tables))

    @property
    def facts(self) -> dict[str, Any]:
        return self.saved.settings["group"]

    @property
    def summary(self) -> pl.DataFrame:
        return self.saved.tables["group_summary"]

    @property
    def findings(self) -> list[Finding]:
        return list(map(read_finding, self.saved.settings["warnings"]))

    @property
    def calendar(self) -> Calendar | None:
        return Calendar(self.facts["season_start"]) if self.facts["season_start"] else None

    def restore(self) -> MoltFit:
        return restore(self.saved)
