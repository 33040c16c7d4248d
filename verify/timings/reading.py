"""Reads decoding times: our TSV, even after a spreadsheet has saved it, and llama-bench's JSON."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from samebits.reference import text_files
from samebits.reference.disk import read_at_most
from samebits.verify.timings.distribution import HEADER, STATS, Stats

_LARGEST_FILE = 16 << 20
_JSON = re.compile(r"\s*(\{|\[\s*[][{])")
_OURS = re.compile(rf"{STATS}|v2_dist_\d+", re.IGNORECASE)
_DELIMITERS = "\t,;"
# Times are integers, so a mark before exactly three digits must be a thousands separator.
_GROUPED = re.compile(r"([1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\2\d{3}){0,4})(?:(?!\2)[.,]0+)?")
_PLAIN = re.compile(r"(\d{1,18})(?:[.,]0+)?")
_SCIENTIFIC = re.compile(r"(\d)[.,]?(\d*)[eE]\+?(\d\d?)")


class Distribution(NamedTuple):
    microseconds: list[float]
    tokens: int | None = None  # In each run. Only llama-bench's file has this.
    is_complete: bool = True


def read(path: Path) -> Distribution:
    """Raises ValueError for a file in neither format, or one that contradicts itself."""
    try:
        # A spreadsheet may save titles in a legacy code page. In a number, a bad byte is an error.
        text = text_files.decode(read_at_most(path, _LARGEST_FILE), "replace")
        return _llama_bench(text) if _JSON.match(text) else _table(text)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter, and the names of the columns."""
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS if HEADER[1] in line.lower() else "":
            if {*HEADER} <= {*(names := _cells(line.lower(), delimiter))}:
                return number, delimiter, names
    raise ValueError(f"it is not JSON, and has no header of the columns {' and '.join(HEADER)}")


def _rows(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line, label and values, without padding or the columns that a user has added.

    Above the header may be titles, which are left out, and rows that `sort` has put there.
    """
    top, delimiter, names = _header(lines := text.splitlines())
    added = {place for place, name in enumerate(names) if name and name not in HEADER}
    for number, line in enumerate(lines, start=1):
        cells = {place: cell for place, cell in enumerate(_cells(line, delimiter)) if cell}
        label = cells.pop(names.index(HEADER[0]), "")
        label = STATS if label.upper() == STATS else label
        # The STATS row is wider than the header, so its own values may lie in the added columns.
        if label != STATS or len(cells) > len(Stats._fields):
            cells = {place: cell for place, cell in cells.items() if place not in added}
        if (label or cells) and (number > top or _OURS.fullmatch(label)):
            yield number, label, list(cells.values())


def _integer(line: int, cell: str) -> int:
    if (match := _SCIENTIFIC.fullmatch(cell)) and len(match[2]) >= int(match[3]):
        point = int(match[3])  # With fewer digits, the spreadsheet has rounded it.
        cell = f"{match[1]}{match[2][:point]}.{match[2][point:]}0000"
    if not (match := _GROUPED.fullmatch(cell) or _PLAIN.fullmatch(cell)):
        raise ValueError(f"line {line}: {cell[:40]!r} is not a whole number, written in full")
    return int(re.sub(r"\D", "", match[1]))


def _table(text: str) -> Distribution:
    rows: dict[str, list[int]] = {}
    for line, label, cells in _rows(text):
        if len(cells) != (wanted := len(Stats._fields) if label == STATS else 1):
            raise ValueError(f"line {line}: {label[:40]!r} has {len(cells)} values, not {wanted}")
        if not label or label in rows:
            raise ValueError(f"line {line}: the label {label[:40]!r} is empty or repeated")
        rows[label] = [_integer(line, cell) for cell in cells]
    stated = rows.pop(STATS, None)
    # A spreadsheet's total of our rows is not a run.
    ours = [sample for label, (sample,) in rows.items() if _OURS.fullmatch(label)]
    samples = [n for (n,) in rows.values() if len(ours) < 2 or n != sum(ours)]
    if not samples or not min(samples):
        raise ValueError("it holds a time of 0" if samples else "it has no samples")
    for name, given, found in zip(Stats._fields, stated or (), Stats.of(samples), strict=False):
        if given != found:
            advice = "if you changed rows on purpose, delete that line"
            raise ValueError(f"{STATS} has {name} {given}, and the rows give {found}; {advice}")
    return Distribution([*map(float, samples)], None, stated is not None)


def _json_tests(text: str) -> list[object]:
    try:
        if text.lstrip().startswith("["):
            return list(json.loads(text))
        return [json.loads(line) for line in text.splitlines() if line.strip()]  # `-o jsonl`.
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not llama-bench's JSON ({error})") from None


def _llama_bench(text: str) -> Distribution:
    tests = [test for test in _json_tests(text) if isinstance(test, dict)]
    decoding = [test for test in tests if test.get("n_gen") and not test.get("n_prompt")]
    if len(decoding) != 1:
        advice = "run llama-bench with -p 0, and one value of each setting"
        raise ValueError(f"it has {len(decoding)} tests of decoding alone, not one; {advice}")
    tokens, samples = decoding[0]["n_gen"], decoding[0].get("samples_ns")
    numbers: list[Any] = [tokens, *samples] if isinstance(samples, list) and samples else [None]
    if not all(type(number) is int and 0 < number < 1 << 63 for number in numbers):
        raise ValueError("n_gen and samples_ns must hold positive integers")
    return Distribution([sample / 1000 for sample in numbers[1:]], tokens)
