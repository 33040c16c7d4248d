"""Lets the fast engine run a hand-scheduled kernel in place of a recipe of many primitives."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from samebits.reference.engines.base import Engine
from samebits.reference.engines.fast.engine import FastEngine

F = TypeVar("F", bound=Callable[..., Any])


def fused(
    schedule: Callable[..., Any], where: Callable[..., bool] | None = None
) -> Callable[[F], F]:
    """The recipe defines the answer, and `schedule`, with the same arguments, must give its bits.

    The soft engine always runs the recipe, so the gates that compare engines hold one to the other.
    So does the fast one, unless `where` holds of the arguments after `e`.
    """

    def decorate(recipe: F) -> F:
        @functools.wraps(recipe)
        def run(e: Engine, *arguments: Any) -> Any:
            is_fused = isinstance(e, FastEngine) and (where is None or where(*arguments))
            return (schedule if is_fused else recipe)(e, *arguments)

        return cast(F, run)

    return decorate
