"""Results of every kind that the report draws."""

import math
from dataclasses import replace

from samebits.verify.result import Measure, judged, not_run

MARKUP = '</script></pre><img src=x onerror="document.title=1">&amp;`*_[a](b)|@x :x: www.a.b'
HOSTILE = f"{MARKUP}\0\x1b[31m\u202e\udc80"


def named(name, result):
    return replace(result, name=name, command=f"samebits gates -k {name}", proves="Its claim.")


def passing():
    curve = [2 / step for step in range(1, 60)]
    ulps = {"samebits": [90, 10, 0, 0, 0, 0], "PyTorch": [50, 30, 10, 5, 4, 1]}
    columns = dict.fromkeys([f"op.number{n}" for n in range(12)], "0123abcd")
    grid = dict.fromkeys(["golden", "1 thread", "7 threads"], columns)
    return [
        named("training.cnn", judged(1234, "digests", curves={"soft": curve, "fast": curve})),
        named("op.exp.twin", judged(100, "values", [Measure("error", 0.5, "<=", 1)], ulps=ulps)),
        named("llama.timing", judged(4, "runs", samples={"decode": [900, 950, 1010, 2400]})),
        named("portability.goldens", judged(36, "goldens", grid=grid)),
        named("B.learns", not_run("no oracle")),
    ]


def failing():
    curves = {HOSTILE: [1.0, 0.5, math.nan, 0.0, 0.01], "other": [1.0, 0.5, math.inf]}
    everywhere = {
        "curves": curves,
        "facts": {HOSTILE: HOSTILE},
        "samples": {HOSTILE: [5, 5, math.nan]},
        "ulps": {HOSTILE: [1, 1, 0, 0, 0, 0]},
        "grid": {"golden": {HOSTILE: "aaaa"}, HOSTILE: {HOSTILE: "bbbb"}, "arm": {}},
    }
    bad = judged(3, HOSTILE, [Measure(HOSTILE, 30, "<=", 4)], [HOSTILE, "x" * 400], **everywhere)
    return [*passing(), named(f"test_a.py::test_b[{HOSTILE}{'y' * 300}]", bad)]
