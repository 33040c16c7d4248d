"""What `samebits bench` times: our ops beside their peers', and how a graph's time grows."""

from collections.abc import Callable
from functools import partial

from samebits.verify.bench import growth
from samebits.verify.bench.peers import Row, Timing, heading, measure, rows

__all__ = ["Row", "heading", "measure", "measurements"]


def measurements() -> dict[str, Callable[[], Timing | growth.Growth]]:
    """By the name of the row. Each result has a `line`, and says whether its answer `agrees`."""
    beside_peers = {row.name: partial(measure, row) for row in rows()}
    return {**beside_peers, **{name: partial(growth.measure, name) for name in growth.JOBS}}
