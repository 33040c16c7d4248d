"""JUnit XML, which CI systems show as test results."""

from xml.etree import ElementTree

from samebits.verify.report.families import family
from samebits.verify.report.text import visible
from samebits.verify.result import Result, Tally, Verdict


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: visible(str(v)) for k, v in attributes.items()})


def render(results: list[Result], tally: Tally) -> str:
    """In a strict run, what is not run is a failure here too."""
    root, skipped = ElementTree.Element("testsuites"), 0 if tally.strict else tally.not_run
    counts = {"tests": len(results), "failures": len(results) - tally.passed - skipped}
    suite = _add(root, "testsuite", name="samebits", **counts, errors=0, skipped=skipped)
    for result in results:
        case = _add(
            suite, "testcase", classname=family(result), name=result.name, time=result.seconds
        )
        if result.verdict is Verdict.NOT_RUN and not tally.strict:
            _add(case, "skipped", message=result.summary)
        elif not result.passed:
            details = "\n".join([*result.problems, f"Repeat it with: {result.command}"])
            _add(case, "failure", message=result.summary).text = visible(details)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
