"""Faults for the gates of the graph runner and the catalog."""

from faults import after, flipped
from samebits.reference.catalog import selection
from samebits.reference.engines.fast import losses, matmul
from samebits.reference.engines.fast.engine import ScheduledEngine
from samebits.reference.engines.fast.rows import BLOCK
from samebits.reference.graph import Span, document, execution, options, planning


def after_setup(change):
    def plant(patch, name):
        after(patch, execution.Execution, "__init__", lambda _, run, *rest: change(run))

    return plant


class TimesInRunningOrder:
    """Stamps each node with the time at which it runs, and not its place in the graph's order."""

    def __getitem__(self, name):
        return next(execution.tape.clock)


def unnamed_cycle(patch, name):
    patch.setattr(planning, "_cycle", lambda path, first: planning.invalid(first, "a cycle"))


def swapped_operands(patch, name):
    def swap(step, node, feeds):
        return step._replace(sources=step.sources[::-1]) if node.op == "sub" else step

    after(patch, planning, "_step", swap)


def float_options_lose_precision(patch, name):
    after(patch, options, "decode", lambda x, *_: x * (1 - 2**-20) if type(x) is float else x)


def newer_files_accepted(patch, name):
    loads = document.loads
    patch.setattr(
        document, "loads", lambda text: loads(text.replace(b'"version": 2', b'"version": 1'))
    )


def ops_report_spans_too(patch, name):
    def report(results, run, step, operands):
        if step.op:
            for listen in run._listeners:
                listen(Span("forward", step.node.op, step.node.name, [], []))
        return results

    after(patch, execution.Execution, "_compute", report)


def nothing_freed(patch, name):
    patch.setattr(execution.Execution, "_take", lambda run, source: run.values[source])


def too_many_blocks(patch, name):
    after(patch, selection, "why_not", lambda why, *_: None if "more blocks" in str(why) else why)


def one_schedule_drifts(patch, name):
    def drift(product, engine, *_):
        return flipped(product) if engine.blocks == 32 else product

    after(patch, ScheduledEngine, "fma_chain", drift)


def long_rows_drift(patch, name):
    def drift(_, engine, kernel, rows, n, cost, *arrays):
        if kernel is losses.loss_gradient_rows and n > BLOCK:
            arrays[-1][...] = flipped(arrays[-1])

    after(patch, losses, "launch_rows", drift)


def wrong_layout(patch, name):
    def drift(product, a, b, *_):
        is_hit = matmul._kernel_for(a.shape[-2], b) is matmul.transposing_kernel
        return flipped(product) if is_hit else product

    after(patch, matmul, "fma_chain", drift)


FAULTS = {
    "graph.verdicts": unnamed_cycle,
    "graph.eager": after_setup(lambda run: setattr(run, "_times", TimesInRunningOrder())),
    "graph.torch": swapped_operands,
    "graph.ops": float_options_lose_precision,
    "graph.files": newer_files_accepted,
    "graph.trace": ops_report_spans_too,
    "graph.depth": nothing_freed,
    "catalog.selection": too_many_blocks,
    "catalog.candidates": one_schedule_drifts,
    "catalog.rows": long_rows_drift,
    "catalog.few_rows": wrong_layout,
}
