"""The graph runner: build, validate, sort, bind, run, and read outputs."""

from samebits.reference.graph.builder import Graph, load
from samebits.reference.graph.nodes import Kind, Node
from samebits.reference.graph.outcome import Outcome, Verdict
from samebits.reference.hooks import Span

__all__ = ["Graph", "Kind", "Node", "Outcome", "Span", "Verdict", "load"]
