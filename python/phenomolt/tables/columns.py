"""Finding columns by name, and the header among a sheet's first rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

from phenomolt.findings import DataError
from phenomolt.text import listing

HEADER_SEARCH_ROWS = 60
_MOST_NAMES_LISTED = 30
_SPACING = re.compile(r"[\s_.\-\ufeff\u200b]+")


def fold(name: str) -> str:
    """A name without its case and spacing, so that "Ring No." and "ring_no" compare equal."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name).casefold())


def match_column(names: Sequence[str], wanted: str) -> str | None:
    """The column that `wanted` means, or None. An exact match beats one that forgives spelling."""
    if wanted in names:
        matches = [wanted]
    else:
        folded = fold(wanted)
        matches = [name for name in names if fold(name) == folded]
    if not matches:
        return None
    if len(matches) > 1:
        raise DataError(f"{wanted!r} could be any of the columns {_quote(matches)}. Name one.")
    if re.fullmatch(r"\*|\^.*\$", matches[0]):
        raise DataError(f"Polars takes the column name {matches[0]!r} for a pattern. Rename it.")
    if f"{matches[0]} (2)" in names:
        raise DataError(f"The table has several columns called {matches[0]!r}. Rename all but one.")
    return matches[0]


def find_column(names: Sequence[str], wanted: str, role: str = "") -> str:
    """As `match_column`, but a missing column is an error. `role` is the option that named it."""
    match = match_column(names, wanted)
    if match is not None:
        return match
    by_fold = {fold(name): name for name in names}
    close = [by_fold[name] for name in get_close_matches(fold(wanted), by_fold, n=2)]
    purpose = f" for `{role}`" if role else ""
    guess = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    raise DataError(
        f"The table has no column {wanted!r}{purpose}.{guess} Its columns are {_quote(names)}."
    )


def find_header(rows: Sequence[Sequence[str]], expect: Sequence[str]) -> int:
    """The position of the header, below any titles and export details."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # A title may happen to be a column's name, so ties go to the fuller row.
    expected = set(map(fold, expect))
    matches = [len(expected.intersection(map(fold, row))) for row in rows]
    evidence = list(zip(matches, filled, strict=True))
    if max(evidence)[0]:
        return evidence.index(max(evidence))
    widest = max(filled)
    return next(i for i, count in enumerate(filled) if count >= min(widest, widest // 2 + 1))


def name_columns(header: Sequence[str]) -> list[str]:
    """Unique names for a header's cells."""
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header, start=1):
        name = unicodedata.normalize("NFC", cell.strip()) or f"column_{position}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _quote(names: Sequence[str]) -> str:
    return listing([name[:40] for name in names], _MOST_NAMES_LISTED)
