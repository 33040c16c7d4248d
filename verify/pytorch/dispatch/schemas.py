"""An overload's names and arguments, and the types in which a call of it is passed around."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

from samebits.verify.pytorch import internals

Overload: TypeAlias = internals.OpOverload  # Such as torch.ops.aten.add.Tensor.
Args: TypeAlias = tuple[Any, ...]
Keywords: TypeAlias = dict[str, Any]
Proceed: TypeAlias = Callable[[Overload, Args, Keywords], Any]  # Runs one call of an op.

# These ops change arguments that their schemas declare constant.
_UNDECLARED = dict.fromkeys(
    ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm_update_stats"),
    ("running_mean", "running_var"),
)


class Schema:
    def __init__(self, op: Overload) -> None:
        declaration = internals.function_schema(op)
        self.arguments = arguments = declaration.arguments
        self.names = tuple([argument.name for argument in arguments])
        self.defaults = {a.name: a.default_value for a in arguments if a.has_default_value()}
        self.outs = tuple([argument.name for argument in arguments if argument.is_out])
        self.returns = declaration.returns
        declared = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
        self.written = (*declared, *_UNDECLARED.get(aten_name(op), ()))

    def named(self, args: Args, kwargs: Keywords) -> Keywords:
        """Every argument by name. The dispatcher leaves out those that have their default."""
        return self.defaults | dict(zip(self.names, args, strict=False)) | kwargs


schema = functools.cache(Schema)


def aten_name(op: Overload) -> str:
    """The op's name, or "" outside aten: another library may use the name for something else."""
    return str(op.overloadpacket.__name__) if op.namespace == "aten" else ""


def base_name(op: Overload) -> str:
    """The op's name, without the underscore of an in-place form."""
    name: str = op.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


def listed(*texts: str) -> frozenset[str]:
    """The names in these texts, which are separated by white space."""
    return frozenset(" ".join(texts).split())


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    """The tensors of an argument, a result, or lists and dicts of them, in order."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def as_call(op: Overload, named: Keywords) -> tuple[Args, Keywords]:
    """Arguments that are given by name, as the op takes them."""
    arguments = schema(op).arguments
    args = tuple([named[a.name] for a in arguments if not a.kwarg_only])
    return args, {a.name: named[a.name] for a in arguments if a.kwarg_only}


def called(op: Overload, named: Keywords) -> Any:
    args, kwargs = as_call(op, named)
    return op(*args, **kwargs)
