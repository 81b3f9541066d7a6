"""Seasons read times, ids and blanks as molt records do."""

from datetime import UTC, datetime

import polars as pl
import pytest

from phenomolt import hsmm

MODEL = {"channels": {"dives": "poisson"}, "id": "id", "time": "time", "states": 2}


@pytest.fixture
def seals(shared):
    return shared / "cases/tables/serial_times.csv"


def test_serial_numbers_are_times(seals):
    for source in (seals, pl.read_csv(seals)):
        times = hsmm.fit(source, **MODEL).decode()["time"]
        assert times[:2].to_list() == [datetime(2021, 5, 8, hour, tzinfo=UTC) for hour in (0, 6)]
    assert hsmm.fit(seals, date_format="number", **MODEL).decode()["time"][1] == 44324.25


def test_ids_that_differ_in_their_kind_of_space_are_one_animal(seals):
    table = pl.read_csv(seals)
    is_odd = pl.int_range(pl.len()) % 2 == 1
    mixed = table.with_columns(
        id=pl.when(is_odd).then(pl.col("id").str.replace(" ", "\u00a0")).otherwise("id")
    )
    fit = hsmm.fit(mixed, **MODEL)
    assert sorted(set(fit.decode()["id"])) == ["Seal one", "Seal two"]
    assert fit.log_likelihood == pytest.approx(hsmm.fit(table, **MODEL).log_likelihood)
