"""Every layout of tag data reads alike however it is saved, and fails clearly if it is spoilt."""

import gzip
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from phenomolt import telemetry

HERE = Path(__file__).parent
FORMS = {
    "tabs": lambda table: table.write_csv(separator="\t").encode(),
    "pipes": lambda table: table.write_csv(separator="|").encode(),
    "spaces": lambda table: table.write_csv(separator=" ").encode(),
    "decimal commas": lambda table: table.write_csv(separator=";", decimal_comma=True).encode(),
    "windows": lambda table: table.write_csv(line_terminator="\r\n").encode("cp1252"),
    "utf-16": lambda table: table.write_csv().encode("utf-16"),
    "byte order mark": lambda table: table.write_csv().encode("utf-8-sig"),
    "gzip": lambda table: gzip.compress(table.write_csv().encode()),
    "title": lambda table: f"Tag data, 2020\n\n{table.write_csv()}".encode(),
    "empty rows": lambda table: table.write_csv().replace("\n", "\n\n,,\n").encode(),
    "stray quotes": lambda table: table.write_csv().replace("\n", ',5" mesh\n').encode(),
    "other order": lambda table: table[::-1, ::-1].rename(str.upper).write_csv().encode(),
}


@pytest.fixture
def export(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    return pytest.importorskip("tag_exports")


@pytest.mark.parametrize("form", [*FORMS, "parquet", "xlsx"])
def test_every_layout_reads_alike_however_it_is_saved(form, export, tmp_path):
    clean = telemetry.prepare(export.write_export(tmp_path / "clean"))
    assert "skipped" not in clean.files["read_as"]
    assert clean.animals["id"].to_list() == list("ABCDEF")
    (folder := tmp_path / "saved").mkdir()
    for name, table in export.files().items():
        if form in FORMS:
            (folder / f"{name}.txt").write_bytes(FORMS[form](table))
        else:
            write = pl.DataFrame.write_excel if form == "xlsx" else pl.DataFrame.write_parquet
            write(table, folder / f"{name}.{form}")
    assert telemetry.prepare(folder).equals(clean)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")
def test_a_spoilt_export_gives_a_result_or_a_clear_error():
    run = subprocess.run([sys.executable, HERE / "tag_exports.py"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr[-2000:]
    assert "results" in run.stdout
    assert "errors" in run.stdout
