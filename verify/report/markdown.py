"""The summary that GitHub shows on a run's page."""

import re
from collections import Counter

from samebits.verify.report.text import visible
from samebits.verify.result import Result, Tally, Verdict

# GitHub drops a summary of over 1 MiB.
_ROWS, _CELL_LENGTH = 50, 500
# What starts markup, an emoji, a mention or a link.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$#:@]|(?<=www)\.", re.IGNORECASE)


def _cell(text: str) -> str:
    line = " ".join(visible(text).split())
    cut = line if len(line) <= _CELL_LENGTH else f"{line[:_CELL_LENGTH]}..."
    return _SPECIAL.sub(lambda found: f"&#{ord(found[0])};", cut)


def _table(headings: list[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    lines = [headings, ["---"] * len(headings), *([*map(_cell, row)] for row in rows[:_ROWS])]
    rest = ["", f"And {len(rows) - _ROWS:,} more, in the report."] * (len(rows) > _ROWS)
    return ["", *(f"| {' | '.join(line)} |" for line in lines), *rest]


def render(results: list[Result], tally: Tally, left_out: int) -> str:
    failures = [[r.name, r.summary, r.command] for r in results if r.verdict is Verdict.FAIL]
    reasons = Counter(r.summary for r in results if r.verdict is Verdict.NOT_RUN)
    omission = f" This run left out {left_out} other gates." * bool(left_out)
    lines = [
        *("", f"## samebits: {tally.verdict}", "", f"{tally.counts}.{omission}"),
        *_table(["Failed", "What was found", "Repeat it"], failures),
        *_table(["Not run", "Why"], [[str(count), why] for why, count in reasons.items()]),
    ]
    return "\n".join([*lines, ""])
