import json
import re
import statistics

import numpy as np
import pytest

from samebits.reference import llama
from samebits.verify.bench import comparing
from samebits.verify.cli import main
from samebits.verify.timings import decoding, distribution, reading

TIMES = [1200, 1000, 1100, 25000, 1300]
ROWS = "".join(f"v2_dist_{run}\t{time}\n" for run, time in enumerate(TIMES))
TSV = f"label\tsample_us\n{ROWS}STATS\t5\t1000\t25000\t5920\t1200\t25000\t10667\n"


def test_the_file(tmp_path):
    with distribution.TimingsWriter(tmp_path / "t.tsv") as table:
        for run, time in enumerate(TIMES):
            table.add(f"v2_dist_{run}", time)
            assert table.draft.read_text().endswith(f"\t{time}\n")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [TSV.encode()]


def test_stats():
    assert distribution.Stats.of([7]) == (1, 7, 7, 7, 7, 7, 0)
    assert distribution.Stats.of([1, 2]) == (2, 1, 2, 2, 1, 2, 1)
    assert distribution.Stats.of(range(1, 21)) == (20, 1, 20, 11, 10, 19, 6)
    for samples in np.random.default_rng(0).integers(1, 10**9, (50, 9)).tolist():
        assert distribution.Stats.of(samples).stddev == round(statistics.stdev(samples))


def test_decode_by_default(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    seeds, fixture = [], llama.fixture
    monkeypatch.setattr(llama, "fixture", lambda seed: seeds.append(seed) or fixture(seed))
    assert main(["bench", "decode"]) == 0
    assert seeds == [*range(0xD000, 0xD00A)] and "10 runs of 10 tokens" in capsys.readouterr().out
    assert len(reading.read(tmp_path / "reports/decode.tsv").microseconds) == 10


def test_interrupted_runs_lose_nothing(tmp_path, monkeypatch, capsys):
    def two_runs(*_):
        yield from (("v2_dist_0", 5), ("v2_dist_1", 6))
        raise KeyboardInterrupt

    monkeypatch.setattr(decoding, "timed_runs", two_runs)
    (out := tmp_path / "t.tsv").write_text(TSV)
    for number in (1, 2):
        assert main(["bench", "decode", "--out", str(out)]) == 130
        assert f"t.partial-{number}.tsv" in capsys.readouterr().err
    assert out.read_text() == TSV
    assert [reading.read(p) for p in tmp_path.glob("*partial*")] == [([5, 6], None, False)] * 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tokens", "512"], "the most is 511"),
        (["--model", "none.gguf"], "none.gguf: No such file"),
        (["--model", "t.tsv"], "would overwrite the model"),
        (["--out", "."], "not a file"),
        (["--out", "t.tsv/x"], "t.tsv"),
    ],
)
def test_bad_decode(tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.tsv").write_text(TSV)
    assert main(["bench", "decode", "--out", "t.tsv", *flags]) == 2
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == [TSV]


def test_decode_a_file(tmp_path):
    llama.save(model := tmp_path / "m.gguf", llama.fixture())
    flags = ["--model", str(model), "--runs", "2", "--out", str(tmp_path / "t.tsv")]
    assert main(["bench", "decode", *flags]) == 0
    assert len(reading.read(tmp_path / "t.tsv").microseconds) == 2


def padded(text):
    return "".join(line + "\t" * (7 - line.count("\t")) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "content",
    [
        padded(TSV).replace("\t", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        ("sep=;\n" + padded(TSV + "\n\n").replace("\t", "; ")).encode(),
        TSV.replace("\n", "\r").encode("utf-16"),
        ("[Café] times\n\n" + TSV.upper()).encode("cp1252"),
        re.sub(r"\S+", r'"\g<0>"', TSV).replace("25000", "25,000").replace("\t", ",").encode(),
        TSV.replace("25000", "25.000,00").replace("1100", "1100.0").encode(),
        TSV.replace("1100", "1.100E+03").encode(),
        re.sub(r"(?m)^(\S+)\t(\S+)", r"\2\tnote\t\1", TSV).encode(),
        "\n".join(sorted(TSV.splitlines())).encode(),
        "".join(f"\t{line}\n" for line in TSV.splitlines()).encode(),
    ],
)
def test_a_spreadsheets_copy_reads_the_same(tmp_path, content):
    (tmp_path / "t").write_bytes(content)
    assert reading.read(tmp_path / "t") == (TIMES, None, True)


def bench_json(*tests):
    return json.dumps([{"n_prompt": 0, "n_gen": 4, **test} for test in tests])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("label\tsample_us\n", "no samples"),
        ("label\tsample_us\na\t0\n", "time of 0"),
        (TSV.replace("1100", "1101").replace("1300", "1399"), "STATS has mean 5920"),
        (TSV.replace("1100", "1.1E+03"), "line 4: '1.1E.03' is not a whole number"),
        (TSV.replace("1100", "-1100"), "line 4"),
        (TSV.replace("\t1100", ""), "line 4: 'v2_dist_2' has 0 values"),
        (TSV + ROWS, "repeated"),
        (TSV[:-9], "'STATS' has 6 values"),
        ("[" * 100_000, "not llama-bench's JSON"),
        (bench_json({}, {}), "2 tests of decoding"),
        (bench_json({"n_gen": 0, "n_prompt": 512}), "0 tests of decoding"),
        (bench_json({"samples_ns": [1, "2"]}), "positive integers"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_files(tmp_path, capsys, text, cause):
    (tmp_path / "t").write_text(text)
    assert main(["bench", "compare", *[str(tmp_path / "t")] * 2]) == 2
    assert re.search(cause, capsys.readouterr().err)


def test_compare_with_llama_bench(tmp_path, capsys):
    (a := tmp_path / "a.tsv").write_text(TSV)
    (b := tmp_path / "b.json").write_text(
        bench_json({"n_prompt": 9}, {"samples_ns": [600_000] * 3})
    )
    assert main(["bench", "compare", str(a), str(b)]) == 0
    assert re.search(
        r"ASSUMED.*A over B: 2\.000 \(an interval needs 5", capsys.readouterr().out, re.S
    )
    assert main(["bench", "compare", str(b), str(a), "--tokens", "16"]) == 0
    assert "A over B: 2.000" in (out := capsys.readouterr().out) and "ASSUMED" not in out


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    pairs = np.random.default_rng(0).lognormal(0, 0.2, (200, 2, 10))
    intervals = [comparing.ratio_of_medians(1.5 * a, b).interval for a, b in pairs]
    assert 180 <= sum(low <= 1.5 <= high for low, high in intervals) < 200
    assert sum(low > 1 for low, _ in intervals) > 160


@pytest.mark.parametrize("last", ["", TSV.splitlines()[-1]])
def test_a_total_is_not_a_sample(tmp_path, last):
    (path := tmp_path / "a.tsv").write_text(f"label\tsample_us\n{ROWS}Total\t29600\n{last}")
    assert sorted(reading.read(path).microseconds)[-2:] == [1300, 25000]
