"""Ids and seasons, turned into animals."""

import numpy as np
import polars as pl

from phenomolt.findings import Citation
from phenomolt.records.ledger import Ledger
from phenomolt.text import plural


def number_animals(ids: pl.Series, seasons: pl.Series | None) -> pl.Series:
    """Numbers from 0, in order of first record. A record without an id or season stands alone."""
    keys = pl.DataFrame({"id": ids} if seasons is None else {"id": ids, "season": seasons})
    first_records = np.arange(len(ids))
    # Most animals are seen once, and finding the rest is cheaper than grouping them all.
    repeated = keys.with_row_index("position").filter(ids.is_duplicated()).drop_nulls()
    firsts = repeated.select(pl.col("position").first().over(keys.columns)).to_series()
    first_records[repeated["position"].to_numpy()] = firsts.to_numpy()
    is_first = first_records == np.arange(len(first_records))
    return pl.Series("animal", (np.cumsum(is_first, dtype=np.uint32) - np.uint32(1))[first_records])


def report_animals(table: pl.DataFrame, species: pl.Series | None, ledger: Ledger) -> None:
    rows, ids = table["row"], table["id"]
    if ids.has_nulls():
        ledger.note(
            "blank_ids",
            f"Each of {plural(ids.null_count(), 'record')} without an id counts as an animal seen "
            "once",
            cited=Citation.of(rows.filter(ids.is_null())),
        )
    animals = table["animal"].to_numpy()
    if animals.max() + 1 < len(animals):
        seen_again = table.filter(pl.Series(np.bincount(animals)[animals] > 1))
        repeats = seen_again.filter(~pl.struct("animal", pl.col("day").floor()).is_first_distinct())
        if repeats.height:
            ledger.note(
                "same_day_records",
                f"Kept {plural(repeats.height, 'record')} of an animal already recorded on the "
                "same day",
                cited=Citation.of(repeats["row"], repeats["id"]),
            )
    if species is not None:
        pairs = pl.DataFrame({"row": rows, "id": ids, "species": species}).drop_nulls()
        clashes = pairs.filter(pl.col("species") != pl.col("species").first().over("id"))
        if clashes.height:
            ledger.report(
                "id_under_two_species",
                f"Found {plural(clashes['id'].n_unique(), 'id')} under more than one species in "
                f"column {species.name!r}",
                "Correct those records, or fit each species on its own with `by`.",
                Citation.of(clashes["row"], clashes["id"]),
            )


def steady_covariates(
    table: pl.DataFrame, covariates: pl.DataFrame, ledger: Ledger
) -> pl.DataFrame:
    """An animal has one start and one duration, so it keeps the covariates of its first record."""
    animals = table["animal"].to_numpy()
    again = np.flatnonzero(np.bincount(animals)[animals] > 1)
    own = covariates[again]
    # Within a day the values decide, so that the order of the rows does not.
    ties = [column.rank("dense").to_numpy() for column in own]
    order = np.lexsort([*ties, table["day"].to_numpy()[again], animals[again]])
    _, starts, counts = np.unique(animals[again][order], return_index=True, return_counts=True)
    firsts = np.arange(len(animals))
    firsts[again[order]] = np.repeat(again[order][starts], counts)
    for column in own:
        changed = table[again].filter(column != covariates[column.name].gather(firsts[again]))
        if changed.height:
            ledger.note(
                "changing_covariate",
                f"Column {column.name!r} changes within a season for "
                f"{plural(changed['animal'].n_unique(), 'animal')}. The value at the first "
                f"capture is used in {plural(changed.height, 'later record')}",
                "For another rule, such as the mean, give each animal one value in the table.",
                Citation.of(changed["row"], changed["id"]),
            )
    return covariates[firsts]
