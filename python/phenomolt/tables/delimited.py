"""CSV and its relatives."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from phenomolt.findings import DataError
from phenomolt.tables.columns import HEADER_SEARCH_ROWS, count_expected, find_header, name_columns

MAX_COLUMNS = 20_000
MAX_BYTES = 64 << 30
# UTF-8 with sound quotes is scanned where it lies. Other text is converted in memory.
MAX_CONVERTED_BYTES = 4 << 30
# Polars passes over a row's surplus fields, so the first of them is read into this column.
SURPLUS = "\0surplus"

_BLOCK_BYTES = 1 << 22
_HEAD_BYTES = 1 << 20
_SNIFFED_CHARACTERS = 4_000
_SEPARATORS = ",;\t|"
_BARE_RETURN = re.compile(rb"\r(?!\n)")


def scan_delimited(
    path: Path, expect: Sequence[str], header: bool, encoding: str | None
) -> pl.LazyFrame:
    """Every column as text, and SURPLUS. Without a header, columns are column_1 and so on."""
    is_scannable = encoding is None and all(
        _is_scannable(block, header) for block in _blocks(path, MAX_BYTES)
    )
    content = path if is_scannable else _decode(path, encoding)
    lines = _first_lines(content)
    if not any(line.strip() for line in lines):
        raise DataError(f"{path} is empty.")
    if "\0" in lines[0]:
        raise DataError(f"{path} is not a table. Save it as CSV, Excel or Parquet.")
    separator = _find_separator(lines, expect)
    if header and (separator == " " or not is_scannable):
        content = _requote(
            content if isinstance(content, bytes) else _decode(path, encoding), separator, path
        )
        lines = _first_lines(content)

    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, last_lines = zip(
        *((row, reader.line_num) for row in islice(reader, HEADER_SEARCH_ROWS)), strict=True
    )
    if header:
        position = find_header(rows, expect)
        names, skipped = rows[position], last_lines[position]
        below = {len(row) for row in rows[position + 1 :] if row}
        if separator in " \t" and lines[skipped - 1][0] == '"' and below == {len(names) + 1}:
            names = ["", *names]  # R's write.table gives its row names no heading.
    else:
        names, skipped = [""] * max(map(len, rows)), 0
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{path} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")

    table = pl.scan_csv(
        content,
        has_header=False,
        separator=separator,
        skip_lines=skipped,
        schema=dict.fromkeys([*name_columns(names), SURPLUS], pl.String),
        quote_char='"' if header else None,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        glob=False,
    )
    if any(f'{separator} "' in line for line in lines):
        # Polars takes a quote after a space for part of the value.
        table = table.select(pl.all().str.replace(r'^ +"(.*)"$', "$1"))
    return table


def _blocks(path: Path, limit: int) -> Iterator[bytes]:
    """The file's bytes, decompressed, in pieces that end with a line."""
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        while block := stream.read(_BLOCK_BYTES):
            if max(stream.tell(), path.stat().st_size) > limit:
                raise DataError(
                    f"{path} holds over {limit >> 30} GiB of text, which is the limit for its "
                    "kind. Save it as Parquet, or split it into files that a glob can name."
                )
            yield block + stream.readline(_BLOCK_BYTES)


def _is_scannable(block: bytes, has_quoting: bool) -> bool:
    """Whether these are lines of UTF-8 that Polars is sure to read as rows."""
    if b"\r" in block and _BARE_RETURN.search(block):
        return False
    if has_quoting and b'"' in block:
        codes = np.frombuffer(block, dtype=np.uint8)
        is_quoted = np.logical_xor.accumulate(codes == ord('"'))
        if is_quoted[-1] or (is_quoted & (codes == ord("\n"))).any():
            return False
    return block.isascii() or len(block.decode(errors="ignore").encode()) == len(block)


def _decode(path: Path, encoding: str | None) -> bytes:
    """The file as UTF-8, with line feeds."""
    import ftfy

    raw = b"".join(_blocks(path, MAX_CONVERTED_BYTES))
    text = ftfy.guess_bytes(raw)[0] if encoding is None else raw.decode(encoding, "replace")
    return re.sub(r"\r+\n?", "\n", text.removeprefix("\ufeff")).encode(errors="replace")


def _first_lines(content: Path | bytes) -> list[str]:
    head = next(_blocks(content, MAX_BYTES), b"") if isinstance(content, Path) else content
    text = head[:_HEAD_BYTES].decode("utf-8-sig", "ignore")
    return list(islice(io.StringIO(text), 2 * HEADER_SEARCH_ROWS))


def _find_separator(lines: Sequence[str], expect: Sequence[str]) -> str:
    """The one that lays bare the expected names, or else the one that best fits the lines."""
    sample = "".join(lines).replace("\0", "")
    candidates = [separator for separator in _SEPARATORS if separator in sample]
    found = {
        separator: count_expected(
            {cell.strip().strip('"') for line in lines for cell in line.split(separator)}, expect
        )
        for separator in [*candidates, " "]
    }
    best = max(found, key=found.__getitem__)
    if found[best] >= 2 and (best != " " or not any(found[other] for other in candidates)):
        return best
    if len(candidates) < 2:
        return candidates[0] if candidates else " " if len(expect) != 1 else ","

    from clevercsv import Detector

    end = sample.find("\n", _SNIFFED_CHARACTERS)
    dialect = Detector().detect(sample[:end] if end > 0 else sample, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def _requote(content: bytes, separator: str, path: Path) -> bytes:
    """Rewrite the lines that Polars would misread.

    It takes every line between two stray quotes, as in `5" mesh`, for one row.
    """
    output = io.BytesIO()
    lines = enumerate(io.BytesIO(content), start=1)
    for number, line in lines:
        if separator == " " or line.count(b'"') % 2:
            rest = chain([line], (later for _, later in lines))
            line = _requote_row(rest, separator, f"line {number} of {path}")
        output.write(line)
    return output.getvalue()


def _requote_row(lines: Iterable[bytes], separator: str, place: str) -> bytes:
    texts = (line.decode().strip(" \n") + "\n" for line in lines)
    try:
        row = next(csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise DataError(f"A quote that opens in {place} is not closed properly.") from error
    for cell in row if len(row) > 2 else ():
        if "\n" in cell and cell.count(separator) == cell.count("\n") * (len(row) - 1):
            raise DataError(f"A quote that opens in {place} runs on over the rows below it.")
    quoted = ('"' + cell.replace('"', '""') + '"' for cell in row)
    return f"{separator.join(quoted)}\n".encode()
