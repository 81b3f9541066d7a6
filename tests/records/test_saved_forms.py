"""A scheme's export gives the same records however it was saved again."""

import gzip

import pandas as pd
import polars as pl
import pytest

from phenomolt.records import RecordOptions, prepare

EXPORTS = ["demon_age2.csv", "euring_57.psv", "euring_total_score.psv", "safring_nine_and_ten.csv"]
TEXT_FORMS = {
    "semicolons from Windows": (";", lambda text: text.replace("\n", "\r\n").encode("cp1252")),
    "tabs in UTF-16": ("\t", lambda text: text.encode("utf-16")),
    "pipes from an old Mac": ("|", lambda text: text.replace("\n", "\r").encode()),
    "gzip": (",", lambda text: gzip.compress(text.encode("utf-8-sig"))),
    "empty rows": (",", lambda text: text.replace("\n", "\n\n").encode()),
}


@pytest.mark.parametrize("form", [*TEXT_FORMS, "workbook", "parquet", "pandas", "polars", "glob"])
@pytest.mark.parametrize("name", EXPORTS)
def test_every_form_gives_the_clean_records(shared, tmp_path, name, form):
    original, source = shared / "cases/schemes" / name, tmp_path / "export"
    has_header = name.endswith("csv")
    dialect = {"separator": "," if has_header else "|", "has_header": has_header}
    text = pl.read_csv(original, infer_schema=False, **dialect)
    # Other programs take feather scores and EURING's dates for numbers, which lose their zeros.
    typed = pl.read_csv(original, infer_schema_length=None, **dialect)
    if form in TEXT_FORMS:
        separator, encode = TEXT_FORMS[form]
        source.write_bytes(encode(text.write_csv(separator=separator, include_header=has_header)))
    elif form == "workbook":
        with source.open("wb") as file:
            typed.write_excel(file, include_header=has_header, autofilter=False)
    elif form == "parquet":
        typed.write_parquet(source)
    elif form == "glob":
        for number, part in enumerate(text.iter_slices(200)):
            part.write_csv(tmp_path / f"{number}.csv", include_header=has_header)
        source = tmp_path / "*.csv"
    elif form == "pandas":
        source = pd.read_csv(original, sep=dialect["separator"], header=0 if has_header else None)
    else:
        source = typed

    options = RecordOptions(scheme=name.partition("_")[0])
    clean, again = (prepare(each, options).table.drop("row") for each in (original, source))
    assert again.equals(clean)
