"""A schedule: rows are cut into so many even blocks, which are dealt to the threads in turn."""

import functools
from collections.abc import Callable
from typing import Any

from samebits.reference.engines.base import Engine
from samebits.reference.engines.fast import matmul, sharing
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.native import pool
from samebits.reference.native.memory import Array
from samebits.reference.ops.op import Op, Traced


class ScheduledEngine(FastEngine):
    """It obeys the schedule however small the work: a tuner must time what it asked for."""

    def __init__(self, threads: int, blocks: int) -> None:
        super().__init__(threads)
        self.blocks = blocks

    def share(self, work: Callable[[int, int], None], rows: int, nanoseconds: int) -> None:
        blocks = min(self.blocks, rows)  # Ignored rows, or a gradient's shape, may leave fewer.
        hands = min(self.threads, blocks)

        def play(hand: int, _: int) -> None:
            for block in range(hand, blocks, hands):
                work(rows * block // blocks, rows * (block + 1) // blocks)

        if blocks:
            pool.split(play, hands, hands)

    def fma_chain(self, a: Array, b: Array) -> Array:
        return matmul.fma_chain_by_rows(a, b, self.share)


sharing.split.register(ScheduledEngine, sharing.split_by_engine)


def scheduled(op: Op, blocks: int | None, infer: Callable[..., Any]) -> Op:
    """`op` under a schedule, which the tape keeps for its gradient, and with another shape rule."""

    def adapted(e: Engine) -> Engine:
        return ScheduledEngine(e.threads, blocks) if blocks and isinstance(e, FastEngine) else e

    def kept(rule: Callable[..., Any]) -> Callable[..., Any]:
        return lambda e, g: rule(adapted(e), g)

    @functools.wraps(op.recipe)
    def recipe(e: Engine, *arguments: Any) -> Traced:
        result, rules = op.recipe(adapted(e), *arguments)
        return result, kept(rules) if callable(rules) else [rule and kept(rule) for rule in rules]

    return Op(recipe, infer, op.is_view)
