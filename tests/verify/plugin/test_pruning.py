"""Unused goldens, and --golden-prune."""

import shutil

import pytest
from projects import RECORD, Project

from samebits.verify.goldens import store

ONE = "\ndef test_{}(golden_bits): golden_bits.check(1)\n"
CHANGING = """
    NOW = "THEN" not in os.environ

    def test_fewer(golden_bits):
        golden_bits.check(os.environ.get("VALUE", 1), "kept")
        if not NOW:
            golden_bits.check({"a": 1}, "dropped")

    @pytest.mark.parametrize("n", [1] if NOW else [1, 2])
    def test_cases(golden_bits, n): golden_bits.check(n)

    @pytest.mark.parametrize("device", [] if NOW else ["cuda"])
    def test_no_device(golden_bits, device): golden_bits.check(1)

    @pytest.mark.skipif(NOW, reason="")
    def test_skipped(golden_bits): golden_bits.check(1)

    def test_fails(golden_bits):
        assert "FAIL" not in os.environ
        golden_bits.check(1)

    @pytest.mark.slow
    def test_slow(golden_bits): golden_bits.check(1)

    def test_deselected(golden_bits): golden_bits.check(1)

    if NOW:
        def test_no_fixture(): pass
    else:
        def test_no_fixture(golden_bits): golden_bits.check(1)
        def test_removed(golden_bits): golden_bits.check(1)
"""
UNUSED = {"test_cases[2]", "test_no_fixture", "test_removed", "test_deleted_file"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    modules = {
        "test_a": CHANGING,
        "test_b": "'THEN' in os.environ or pytest.importorskip('nothing')" + ONE.format("import"),
        "test_c": ONE.format("ignored"),
        "test_d": ONE.format("deleted_file"),
        "sub/test_e": ONE.format("below"),
    }
    project = Project(tmp_path_factory.mktemp("recorded"), "markers = slow", **modules)
    project.pytest(*RECORD, THEN="1")
    (project.folder / "test_d.py").unlink()
    shutil.copy(store.path_of("op.add"), project.golden)
    shutil.copy(project.paths()["test_removed"], project.golden / "copy.0123456789abcdef.json")
    project.write("golden/foreign.json", "[]")
    return project.folder


@pytest.fixture
def project(recorded, tmp_path):
    shutil.copytree(
        recorded, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*cache*")
    )
    return Project(tmp_path, "markers = slow")


def test_unused_goldens_are_reported_and_an_update_keeps_them(project):
    before = project.files()
    output = project.pytest()
    listed = {line.split()[1] for line in output.splitlines() if line.startswith("unused ")}
    assert {test.partition("::")[2] for test in listed} == {*UNUSED, "test_fewer:"}
    assert project.files() == before
    assert "test_fewer: dropped" in project.pytest(*RECORD, VALUE="2")
    assert project.files().keys() == before.keys()
    assert project.keys("test_fewer") == ["dropped['a']", "kept"]


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_pruning_removes_only_those(project, workers):
    before, paths = project.files(), project.paths()
    left_out = ("-m", "not slow", "--deselect=test_a.py::test_deselected", "--ignore=test_c.py")
    project.pytest("--golden-prune", workers, *left_out, status=1, FAIL="1")
    gone = {paths[test].name for test in UNUSED}
    assert before.keys() - project.files().keys() == gone
    assert dict(project.files().items() - before.items()).keys() == {paths["test_fewer"].name}
    assert project.keys("test_fewer") == ["kept"]


def test_a_partial_run_prunes_nothing_beyond_it(project):
    before = project.files()
    assert "-k makes this a partial run" in project.pytest("--golden-prune", "-k", "fewer")
    assert "naming tests" in project.pytest("--golden-prune", "test_a.py::test_fewer")
    assert "stopped early" in project.pytest("--golden-prune", "-x", status=1, FAIL="1")
    assert "--lf makes" in project.pytest("--golden-prune", "--lf")
    assert "nothing to prune" in project.pytest("--golden-prune", cwd="sub")
    project.write("test_c.py", "syntax error")
    assert "could not be collected" in project.pytest("--golden-prune", status=2)
    assert project.files() == before
    project.pytest("--golden-prune", "test_a.py")
    assert UNUSED & project.paths().keys() == {"test_deleted_file"}
