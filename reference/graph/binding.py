"""Gives INPUT and CONST nodes their values, by name or in the order of the nodes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from samebits.reference.graph.nodes import Kind, Node, as_value
from samebits.reference.graph.outcome import Failure, Verdict

Values: TypeAlias = Mapping[str, Any] | Sequence[Any] | None

_MISSING = {Kind.INPUT: Verdict.INPUT_MISSING, Kind.CONST: Verdict.CONST_MISSING}


def bind(nodes: Mapping[str, Node], kind: Kind, given: Values) -> dict[str, Any]:
    """The values of those nodes of a kind that are given one."""
    names = [name for name, node in nodes.items() if node.kind is kind]
    bound = {}
    for name, value in _by_name(names, kind, given).items():
        if name not in nodes or nodes[name].kind is not kind:
            cause = f"a value was given for {name!r}, but no {kind} node has that name"
            raise Failure(_MISSING[kind], name if name in nodes else None, cause)
        try:
            bound[name] = as_value(nodes[name], value)
        except (TypeError, ValueError, RecursionError) as error:
            raise Failure(_MISSING[kind], name, f"its value {error}") from None
    return bound


def _by_name(names: list[str], kind: Kind, given: Values) -> Mapping[str, Any]:
    if given is None or isinstance(given, Mapping):
        return given or {}
    if not isinstance(given, list | tuple):  # An array would bind row by row.
        cause = f"{kind} values come in a dict, a list or a tuple; got {type(given).__name__}"
        raise Failure(_MISSING[kind], None, cause)
    if len(given) > len(names):
        cause = f"{len(given)} values were given, but the number of {kind} nodes is {len(names)}"
        raise Failure(_MISSING[kind], None, cause)
    return dict(zip(names, given, strict=False))


def require_values(nodes: Mapping[str, Node], bound: Mapping[str, Any], to_run: bool) -> None:
    """Inference needs no value where the node declares its whole shape and its dtype."""
    for name, node in nodes.items():
        is_declared = node.dtype is not None and node.shape is not None and None not in node.shape
        if node.kind in _MISSING and name not in bound and (to_run or not is_declared):
            raise Failure(_MISSING[node.kind], name, f"no value was given for this {node.kind}")
