"""The HTML page: one file, whole without its script, which adds search and filters."""

import base64
import hashlib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from samebits.verify.report import charts
from samebits.verify.report.families import family, is_gate
from samebits.verify.report.text import visible
from samebits.verify.result import Measure, Result, Tally, Verdict, figure

_HERE = Path(__file__).parent


def _shown(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _excess(measure: Measure) -> str:
    """How far a failed measure is from its bound."""
    is_over = measure.relation in ("<", "<=") and 0 < measure.bound < measure.value < float("inf")
    if is_over and measure.bound != 1:
        return f"{measure.value / measure.bound:,.3g} times the bound"
    return ""


def _kind(results: list[Result]) -> str:
    if any(map(is_gate, results)):
        return "GATES"
    return "SETTINGS" if set(map(family, results)) == {"Scripts"} else "TESTS"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": figure, "excess": _excess}
    templates.globals["charts"] = charts
    return templates


def render(results: list[Result], tally: Tally, run: dict[str, Any]) -> str:
    by_verdict = {verdict: [r for r in results if r.verdict is verdict] for verdict in Verdict}
    families = defaultdict(list)
    for result in by_verdict[Verdict.PASS]:
        families[family(result)].append(result)
    script = (_HERE / "filter.js").read_text(encoding="utf-8")
    return (
        _templates()
        .get_template("page.html")
        .render(
            run=run,
            tally=tally,
            kind=_kind(results),
            failures=by_verdict[Verdict.FAIL],
            not_run=by_verdict[Verdict.NOT_RUN],
            families=families,
            results=results,
            inexact=[
                result
                for result in results
                if result.name.endswith(".twin") and charts.has_errors(result.ulps)
            ],
            sweeps=[result for result in results if is_gate(result) and "swept" in result.facts],
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
