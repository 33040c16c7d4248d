"""What `samebits bench` measures: time and memory beside the peers', and how a graph's grows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from samebits.verify.bench import growth, modes, peers, steps, table
from samebits.verify.bench.measuring import LEAST_ROUNDS, MOST_ROUNDS, Subject, measure
from samebits.verify.bench.peers import Row

__all__ = ["Row", "heading", "measure", "measurements"]


class Measured(Protocol):
    @property
    def agrees(self) -> bool: ...
    def line(self) -> str: ...
    def entries(self) -> list[table.Entry]: ...


def measurements(threads: Sequence[int] = (1,)) -> list[tuple[str, Callable[[], Measured]]]:
    """Each row's name and measurement, once for each count of threads that the row can use."""
    from samebits.verify.bench import memory  # Its processes run it as a script.

    subjects: list[Subject] = [*peers.rows(), *steps.rows(), *modes.rows()]
    found: list[tuple[str, Callable[[], Measured]]] = [
        (row.name, partial(measure, row, count))
        for row in subjects
        for count in (threads if row.engine == "fast" else [1])
    ]
    for model in steps.MODELS if memory.IS_AVAILABLE else ():
        found.append((memory.row_name(model), partial(memory.measure, model, max(threads))))
    return found + [(name, partial(growth.measure, name)) for name in growth.JOBS]


def heading() -> str:
    facts = table.circumstances()
    peers = [
        f"{name}: {fact}\n" for name, fact in facts.items() if "BLAS" in name or "peer" in name
    ]
    return (
        f"{facts['processor']}; compiled for {facts['compiled for']}\n"
        f"NumPy {facts['numpy']}; PyTorch {facts['torch']}\n{''.join(peers)}"
        f"Threads, our time, and that over each peer's: the median of {LEAST_ROUNDS} to "
        f"{MOST_ROUNDS} interleaved rounds, and its quartiles."
    )
