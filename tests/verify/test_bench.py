import re

from samebits.verify.bench import growth
from samebits.verify.cli import main


def test_graph_rows_give_the_growth_and_check_their_answer(monkeypatch, capsys):
    monkeypatch.setattr(growth, "SIZES", (10, 100))
    assert main(["bench", "-k", "graph"]) == 0
    assert len(re.findall(r"at 100 nodes, [\d.]+x that at 10 ", capsys.readouterr().out)) == 3
    monkeypatch.setitem(growth.JOBS, "graph run", lambda nodes: 0)
    assert main(["bench", "-k", "graph run"]) == 1
    assert "WRONG RESULT" in capsys.readouterr().out
