"""The page in headless Chromium. A harness holds it in a frame, uses it, and notes what it sees."""

import html
import json
import re
import shutil
from dataclasses import replace

import pytest
from sample_results import MARKUP, failing, passing
from trees import run

from samebits.verify import report
from samebits.verify.result import failed, judged

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
FLAGS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"),
    *("--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
DARK = "--blink-settings=preferredColorScheme=0"
HARNESS = """<!DOCTYPE html><meta charset="utf-8"><pre id="seen"></pre>
<iframe src="index.html" width="360" height="640" onload="look(this.contentDocument)"></iframe>
<script>
function look(page) {
  const all = (selector) => [...page.querySelectorAll(selector)];
  const shown = () =>
    all(".family:not([hidden]) .gate:not([hidden]) > summary b").map((b) => b.textContent);
  const type = (text) => {
    page.getElementById("search").value = text;
    page.getElementById("search").dispatchEvent(new Event("input", {bubbles: true}));
    return shown();
  };
  const choose = (verdict) => (page.querySelector(`[value="${verdict}"]`).click(), shown());
  const bottom = (selector) => page.querySelector(selector)?.getBoundingClientRect().bottom;
  const style = getComputedStyle(page.body);
  const seen = {
    title: page.title, heading: page.querySelector("h1").textContent, images: page.images.length,
    colours: [style.backgroundColor, style.color],
    firstFailure: bottom("[data-verdict=FAIL] .badge"),
    drawn: all("aside figure, aside .grid").filter((e) => e.offsetHeight > 30).length,
    failed: choose("FAIL"), notRun: choose("NOT RUN"), passed: choose("PASS").length,
    status: page.getElementById("found").textContent,
    more: (page.getElementById("more").click(), shown().length), every: choose("").length,
    searched: type(%s), nothing: type("no such thing"), cleared: type("").length,
  };
  if (seen.every < 100) all("details").forEach((details) => (details.open = true));
  seen.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  document.getElementById("seen").textContent = JSON.stringify(seen);
}
</script>"""

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")


def seen(folder, results, search, *flags):
    report.write(folder, results, full=False, strict=False)
    harness = folder / "harness.html"
    harness.write_text(HARNESS % json.dumps(search).replace("<", r"\u003c"))
    command = [BROWSER, *FLAGS, *flags, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    done = run([*command, harness.as_uri()], folder)
    noted = re.search(r'<pre id="seen">(.+?)</pre>', done.stdout)
    assert noted, done.stderr
    return json.loads(html.unescape(noted[1]))


def brightness(colour):
    return sum(map(int, re.findall(r"\d+", colour))) / 3


def test_a_passing_report_on_a_phone(tmp_path):
    page = seen(tmp_path, passing(), "TWIN exp")
    assert (page["heading"], page["overflow"], page["drawn"]) == ("ALL GATES: PASS", 0, 4)
    assert (page["failed"], page["notRun"], page["passed"]) == ([], ["B.learns"], 4)
    assert (page["searched"], page["nothing"], page["cleared"]) == (["op.exp.twin"], [], 5)
    assert [brightness(colour) > 128 for colour in page["colours"]] == [True, False]


def test_a_failing_report_in_the_dark(tmp_path):
    page = seen(tmp_path, failing(), MARKUP, DARK)
    assert (page["title"], page["images"], page["overflow"]) == ("FAIL: samebits", 0, 0)
    assert page["firstFailure"] < 400
    assert page["searched"] == page["failed"]
    assert MARKUP in page["failed"][0]
    assert [brightness(colour) > 128 for colour in page["colours"]] == [False, True]


def test_ten_thousand_results_are_filtered_a_page_at_a_time(tmp_path):
    def result(n):
        return replace(judged(1, "leaves") if n % 5000 else failed("off"), name=f"t.py::n{n}.")

    page = seen(tmp_path, [*map(result, range(10_000))], "n9876.")
    assert (page["failed"], page["searched"]) == (["t.py::n0.", "t.py::n5000."], ["t.py::n9876."])
    assert page["status"] == "9998 found; the first 200 are shown"
    assert (page["passed"], page["more"], page["cleared"]) == (200, 600, 10_000)
