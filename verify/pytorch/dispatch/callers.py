"""Reads the Python stack above an op: which line called it, by what name, and in what context."""

import dis
import functools
from pathlib import Path
from types import CodeType

from samebits.verify.common.sources import Line, frames, lines

_DYNAMO = str(Path("torch", "_dynamo", "eval_frame.py"))
# These call `torch.compile` only to capture a graph, which then runs on the eager kernels.
_CAPTURING = str(Path("torch", "_higher_order_ops")), str(Path("nn/attention/flex_attention.py"))


def is_compiled() -> bool:
    """Whether the op comes from within a function that was given to `torch.compile`."""
    for frame in frames():
        code = frame.f_code
        if code.co_name == "compile_wrapper" and code.co_filename.endswith(_DYNAMO):
            caller = frame.f_back.f_code.co_filename if frame.f_back else ""
            if not any(part in caller for part in _CAPTURING):
                return True
    return False


def called_name() -> str:
    """The name by which Python code called into PyTorch, such as "svd". Empty if there is none."""
    callers = frames()
    next(frame for frame in callers if frame.f_code.co_name == "__torch_dispatch__")
    frame = next(callers, None)
    return _callee(frame.f_code, frame.f_lasti) if frame else ""


@functools.lru_cache(256)
def _callee(code: CodeType, offset: int) -> str:
    """The name called at this offset: the last one loaded that starts where the call does."""
    earlier = [i for i in dis.get_instructions(code) if i.offset <= offset]

    def start(instruction: dis.Instruction) -> object:
        at = instruction.positions
        return at and (at.lineno, at.col_offset)

    loads = [i for i in earlier if i.opname.startswith("LOAD_") and start(i) == start(earlier[-1])]
    return str(loads[-1].argval) if loads else ""


def nearest() -> Line:
    """The user's innermost line, or else a library's, for a warning to point at."""
    return next(filter(None, lines()), Line("<unknown>", 0))


def place() -> str:
    """The op's source lines, such as "train.py:12, through .../modeling_gpt2.py:310"."""
    return ", through ".join([str(line) for line in lines() if line]) or "an unknown line"
