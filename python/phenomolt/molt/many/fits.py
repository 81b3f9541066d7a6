"""The fits of a table's groups."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from phenomolt import storage
from phenomolt.drawing import drawing
from phenomolt.files import PathLike
from phenomolt.findings import Finding
from phenomolt.molt.analysis.estimates import DATE_COLUMNS, DATED
from phenomolt.molt.fit import MoltFit
from phenomolt.molt.many.group import GroupFit
from phenomolt.records.loading import WHERE
from phenomolt.results.many import Key
from phenomolt.results.schema import Items, read, read_finding, write_finding
from phenomolt.text import cell_text, plural, table_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PRINTED = 40
_SETTINGS = {"failures": Items, "findings": Items, "rows_read": int}

_ESTIMATES = dict.fromkeys(("estimate", "std_error", "lower", "upper"), pl.Float64)
_FACTS = {"model": pl.String, "season_start": pl.String, "records": pl.Int64, "warnings": pl.String}


class MoltFits(Mapping[Any, MoltFit]):
    """A mapping from each group's key to its fit: `fits["Siskin"]`, or `fits["Siskin", "north"]`.

    `reused` counts the fits that were found in `out` instead of being made again.
    """

    def __init__(
        self,
        schema: Mapping[str, pl.DataType],
        groups: Mapping[Key, GroupFit],
        failed: Sequence[tuple[Key, int, str]],
        findings: Sequence[Finding],
        rows_read: int,
        reused: int = 0,
    ) -> None:
        self._schema, self._failed = dict(schema), failed
        self.groups, self.findings = groups, findings
        self.rows_read, self.reused = rows_read, reused

    @property
    def by(self) -> list[str]:
        return list(self._schema)

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Any]:
        return (key[0] if len(key) == 1 else key for key in self.groups)

    def __contains__(self, key: object) -> bool:
        return _as_key(key) in self.groups

    def __getitem__(self, key: Any) -> MoltFit:
        if key not in self:
            reasons = [reason for failed, _, reason in self._failed if failed == _as_key(key)]
            raise KeyError(f"{key!r} could not be fitted. {reasons[0]}" if reasons else key)
        return self.groups[_as_key(key)].restore()

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def summary(self, level: float = 0.95) -> pl.DataFrame:
        """A row for each group and parameter.

        Day numbers count from each group's own `season_start`, so compare groups by the columns
        that end in `_date` ("MM-DD"). `warnings` holds the codes, separated by ";".

        Args:
            level: The probability inside each interval.
        """
        keys, rows = [], []
        for key, group in self.groups.items():
            table = group.summary if level == 0.95 else group.restore().summary(level)
            facts = {name: group.facts.get(name) for name in _FACTS} | _warning_codes(group)
            calendar = group.calendar
            for row in table.iter_rows(named=True):
                is_date = row["parameter"] in DATED and row["estimate"] is not None
                if calendar and is_date:
                    row |= {
                        name: calendar.month_day(row[day]) for day, name in DATE_COLUMNS.items()
                    }
                keys.append(key)
                rows.append(row | facts)
        first = next(iter(self.groups.values()), None)
        estimates = first.summary.schema if first else {"parameter": pl.String, **_ESTIMATES}
        return self._keyed(
            keys, rows, {**estimates, **dict.fromkeys(DATE_COLUMNS.values(), pl.String), **_FACTS}
        )

    def overview(self) -> pl.DataFrame:
        """A row for each group, for reading: the main estimates, as calendar dates if known."""
        rows = []
        for group in self.groups.values():
            estimates = dict(group.summary.select("parameter", "estimate").iter_rows())
            row = group.facts | estimates | _warning_codes(group)
            for name in ("start", "end"):
                day, calendar = estimates.get(name), group.calendar
                row[name] = calendar.label(day) if calendar and day is not None else cell_text(day)
            rows.append(row)
        schema = {"records": pl.Int64, "active": pl.Int64, "start": pl.String, "end": pl.String}
        schema |= {"duration": pl.Float64, "sd": pl.Float64}
        return self._keyed(self.groups, rows, schema | {"model": pl.String, "warnings": pl.String})

    @property
    def failures(self) -> pl.DataFrame:
        """The groups that could not be fitted, with their number of `rows` and the `reason`."""
        rows = [{"rows": size, "reason": reason} for _, size, reason in self._failed]
        keys = [key for key, _, _ in self._failed]
        return self._keyed(keys, rows, {"rows": pl.Int64, "reason": pl.String})

    @property
    def warnings(self) -> pl.DataFrame:
        """Every finding, with its group. Those about the whole run have a null key."""
        pairs = [((None,) * len(self._schema), finding) for finding in self.findings]
        pairs += [(key, finding) for key, g in self.groups.items() for finding in g.findings]
        schema = dict.fromkeys(("code", "severity", "message", "advice"), pl.String)
        rows = [{name: getattr(finding, name) for name in schema} for _, finding in pairs]
        return self._keyed([key for key, _ in pairs], rows, schema)

    def account(self) -> pl.DataFrame:
        """What became of the table's rows. Each fit's `dropped` lists its own."""
        counts: Counter[str] = Counter()
        for group in self.groups.values():
            counts["used"] += group.facts["records"]
            counts.update(group.facts["left_out"])
        counts["in a group that was not fitted"] = sum(size for _, size, _ in self._failed)
        counts[WHERE] += self.rows_read - counts.total()
        rows = [(fate, count) for fate, count in counts.most_common() if count]
        return pl.DataFrame(rows, {"fate": pl.String, "rows": pl.Int64}, orient="row")

    def headline(self) -> str:
        """One sentence on how much was fitted."""
        used = sum(group.facts["records"] for group in self.groups.values())
        reused = f" ({self.reused:,} from an earlier run)" if self.reused else ""
        return (
            f"Fitted {len(self):,} of {plural(len(self) + len(self._failed), 'group')} by "
            f"{' and '.join(self.by)}{reused}, using {used:,} of {self.rows_read:,} records."
        )

    def text(self, max_rows: int | None = None) -> str:
        """What `print` shows, without the warnings.

        Args:
            max_rows: Of each table. By default, all.
        """

        def shown(table: pl.DataFrame) -> str:
            if max_rows is None or table.height <= max_rows:
                return table_text(table)
            return f"{table_text(table.head(max_rows))}\n… and {table.height - max_rows:,} more"

        fates = [f"  {n:,} left out, {f}" for f, n in self.account().iter_rows() if f != "used"]
        parts = ["\n".join([self.headline(), *fates])]
        parts += [shown(self.overview())] if self.groups else []
        parts += [f"Not fitted:\n{shown(self.failures)}"] if self._failed else []
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return "\n".join([self.text(_MOST_PRINTED), *map(str, self.findings)])

    def _repr_html_(self) -> str:
        page = drawing("page").Page(self.headline())
        page.findings(self.findings)
        page.table(self.overview(), max_rows=_MOST_PRINTED)
        if self._failed:
            page.table(self.failures, "Groups that were not fitted.", max_rows=_MOST_PRINTED)
        return page.fragment()

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Each group's molt, from mean start to mean end, on one calendar.

        Args:
            ax: Your own axes to draw on.
        """
        return drawing("many").plot_timeline(self.groups, ax)

    def report(self, path: PathLike) -> Path:
        """Write one self-contained HTML page for the whole run.

        Args:
            path: The file.
        """
        return drawing("many").build_page(self).write(path)

    def save(self, path: PathLike) -> Path:
        """Write every group's fit, for `phenomolt.load`.

        Args:
            path: The file, which is replaced only by a complete new one.
        """
        keys = [*self.groups, *(key for key, _, _ in self._failed)]
        settings = {
            "failures": [[size, reason] for _, size, reason in self._failed],
            "findings": list(map(write_finding, self.findings)),
            "rows_read": self.rows_read,
        }
        tables = {"keys": pl.DataFrame(keys, self._schema, orient="row")}
        parts = [group.saved for group in self.groups.values()]
        return storage.save(storage.Saved("molt_many", settings, tables, parts=parts), path)

    def _keyed(self, keys: Any, rows: Sequence[Any], schema: Mapping[str, Any]) -> pl.DataFrame:
        """The keys, and then the `schema` columns of `rows`. A key whose name is taken gets by_."""
        named = {f"by_{n}" if n in schema else n: kind for n, kind in self._schema.items()}
        cells = [(*key, *map(row.get, schema)) for key, row in zip(keys, rows, strict=True)]
        return pl.DataFrame(cells, named | dict(schema), orient="row")


def restore(saved: storage.Saved) -> MoltFits:
    read(saved.settings, _SETTINGS)
    keys, fitted = saved.tables["keys"].rows(), len(saved.parts)
    failures = zip(keys[fitted:], saved.settings["failures"], strict=True)
    fits = MoltFits(
        saved.tables["keys"].schema,
        dict(zip(keys[:fitted], map(GroupFit, saved.parts), strict=True)),
        [(key, size, reason) for key, (size, reason) in failures],
        list(map(read_finding, saved.settings["findings"])),
        saved.settings["rows_read"],
    )
    # A wrong setting should fail here, and not in later use.
    fits.summary()
    fits.account()
    return fits


def _as_key(key: Any) -> Key:
    return key if isinstance(key, tuple) else (key,)


def _warning_codes(group: GroupFit) -> dict[str, str]:
    codes = (finding.code for finding in group.findings if finding.severity == "warning")
    return {"warnings": ";".join(dict.fromkeys(codes))}
