"""The report's files, read as programs read them."""

import json
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from sample_results import MARKUP, failing, passing

from samebits.verify import report
from samebits.verify.gates import GATES
from samebits.verify.report.families import is_gate
from samebits.verify.result import Result, failed, judged


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def written(folder, results, strict=False):
    return Page(report.write(folder, results, full=False, strict=strict))


def test_a_failure_comes_first_with_its_size_and_command(tmp_path):
    text = written(tmp_path, failing()).text
    order = "ALL GATES: FAIL", "7.5 times the bound", "-k test_a.py", "B.learns", "training.cnn"
    places = [text.index(part) for part in order]
    assert places == sorted(places)
    assert all(part in text for part in ("Its claim.", "1,234 cases", "numba", "left out"))


def test_text_stays_text(tmp_path):
    page = written(tmp_path, failing())
    assert rf"{MARKUP}\x00\x1b[31m\u202e\udc80" in page.text
    assert page.tags.count("script") == 1
    assert not page.attributes & {"src", "href", "onerror"}


def test_the_charts(tmp_path):
    text = written(tmp_path, failing()).text
    drawn = "divergence: step 3", "PyTorch 50.0% at 0 ULP", "median 980 µs", "7 threads", "bbbb"
    assert [part for part in drawn if part not in text] == []
    assert "divergence" not in written(tmp_path, passing()).text


def test_a_named_divergence_is_marked_though_the_losses_agree(tmp_path):
    result = replace(passing()[0], facts={"first divergence": "step 17, matmul"})
    assert "first divergence: step 17" in written(tmp_path, [result]).text


def test_json_holds_every_result_whole(tmp_path):
    written(tmp_path, failing())
    data = json.loads((tmp_path / "gates.json").read_text())
    assert data["counts"] == {"passed": 4, "failed": 1, "not_run": 1}
    read = {gate["name"]: Result.from_json(gate).to_json() for gate in data["gates"]}
    assert read == {result.name: result.to_json() for result in failing()}


@pytest.mark.parametrize(("strict", "failures"), [(False, 1), (True, 2)])
def test_junit(tmp_path, strict, failures):
    written(tmp_path, failing(), strict)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert len(suite) == int(suite.get("tests")) == 6
    assert len(suite.findall("*/failure")) == int(suite.get("failures")) == failures
    assert len(suite.findall("*/skipped")) == int(suite.get("skipped")) == 2 - failures
    assert MARKUP in suite[-1].get("name")


def test_the_ci_summary_is_appended_short_and_free_of_markup(tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    summary.write_text("An earlier step's.\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    many = [replace(failed("why\n" * 9000), name=f"z.py::test_{n}") for n in range(60)]
    written(tmp_path, failing() + many)
    text = summary.read_text(encoding="utf-8")
    assert text.startswith("An earlier step's.\n\n## samebits: FAIL\n")
    assert MARKUP in unescape(text)
    assert not set(text) & set("<`*[@")
    assert "And 11 more" in text
    assert len(text) < 50_000


def test_users_tests_are_grouped_by_file_and_leave_no_gate_out(tmp_path):
    text = written(tmp_path, [replace(judged(1, "leaves"), name="op.py::test_a")]).text
    assert "ALL TESTS: PASS" in text
    assert "op.py 1 passed" in text
    assert "left out" not in text


def test_every_gate_has_a_family():
    assert [name for name in GATES if not is_gate(replace(failed(""), name=name))] == []


def test_a_result_is_true_only_if_it_passed():
    assert [bool(result) for result in failing()[-3:]] == [True, False, False]
