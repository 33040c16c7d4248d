"""`python launcher.py [OPTION...] -- SCRIPT [ARG...]` is `python SCRIPT [ARG...]`, in our blocks.

Scripts set variables such as OMP_NUM_THREADS before they import NumPy and torch, and may have
modules with the names of standard ones. So this loads next to nothing, and the blocks are entered
only once the script has imported torch.
"""

# Nor pathlib, which loads a dozen modules.
# ruff: noqa: PTH100, PTH109, PTH118, PTH120, PTH123

import _thread
import atexit
import builtins
import marshal
import os
import sys
from importlib import machinery
from types import ModuleType, TracebackType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from samebits.verify.scripts.blocks import Blocks

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_OURS = tuple(os.path.join(_ROOT, package, "") for package in ("reference", "verify"))
# The frames that torch puts around those of a dispatch mode.
_DISPATCH = tuple(
    os.path.join("torch", *name.split("/"))
    for name in ("_compile.py", "_dynamo/eval_frame.py", "_ops.py")
)


class _AfterTorch:
    """A finder that calls `then` when `import torch` has succeeded."""

    def __init__(self, then: "Callable[[], None]") -> None:
        self._then = then

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "torch":
            return None
        others = [f for f in sys.meta_path if f is not self and hasattr(f, "find_spec")]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if module.__name__ == name:
                sys.meta_path.remove(self)
                self._then()

        loader.exec_module = exec_module
        return spec


class _Session:
    def __init__(self, options: dict[str, str]) -> None:
        self._options, self._process, self._thread = options, os.getpid(), _thread.get_ident()
        self._blocks: Blocks | None = None
        self._is_refused = self._is_over = False
        if options:
            self._guard("_exit", self._exit)
            self._guard("execv", self._refuse_exec)  # The other forms of exec call these two.
            self._guard("execve", self._refuse_exec)
        if "torch" in sys.modules:  # By a sitecustomize.
            self._enter()
        elif options:
            sys.meta_path.insert(0, _AfterTorch(self._enter))

    def _guard(self, name: str, guard: "Callable[..., None]") -> None:
        """Stand before a function of `os` that would end the script with none of our reports."""
        usual = getattr(os, name)

        def guarded(*args: "Any", **kwargs: "Any") -> None:
            if os.getpid() == self._process and not self._is_over:
                guard(*args, **kwargs)
            usual(*args, **kwargs)

        guarded.__module__, guarded.__qualname__ = "os", name  # Where pickle looks for it.
        setattr(os, name, guarded)

    def _refuse_exec(self, *args: "Any", **kwargs: "Any") -> None:
        raise RuntimeError(
            "samebits run: os.exec would start a program that is not covered; give it the script "
            "that trains, with any variables already set"
        )

    def _exit(self, status: int) -> None:
        is_well = False
        try:
            is_well = self._blocks.abandon(status) if self._blocks else self._without_torch(status)
            sys.stderr.flush()
        finally:
            self._is_over = True
            os._exit(status or int(not is_well))

    def _enter(self) -> None:
        if _thread.get_ident() != self._thread:
            self._is_refused = True
            raise ImportError(
                "samebits run: torch was first imported in a thread, from which the main thread "
                "cannot be covered; import it before the thread starts"
            )
        from samebits.verify.scripts.blocks import Blocks

        options = self._options
        if os.getpid() != self._process:  # A forked child computes, and writes no file of ours.
            options = {key: "" for key in options if key in ("exact", "allow_inexact")}
        self._blocks = Blocks(options)

    def close(self, error: BaseException | None) -> bool:
        """Whether all is well, as far as we are concerned."""
        if os.getpid() != self._process or not self._options:
            return True
        if isinstance(error, SystemExit) and error.code in (None, 0):
            error = None
        if self._blocks is not None:
            return self._blocks.close(error)
        if "record" in self._options:
            from samebits.verify.traces.writing import Writer

            Writer(self._options["record"], {}).__exit__(type(error), error, None)
        return self._without_torch(error)

    def _without_torch(self, failure: object) -> bool:
        if not failure and not self._is_refused:
            print("samebits run: the script never imported torch", file=sys.stderr)
        return not self._is_refused and "audit" not in self._options  # It checked nothing.


def _is_importable(path: str) -> bool:
    """A folder or a zip file, whose `__main__` Python would run."""
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def _run(script: str) -> None:
    path = os.path.join(os.getcwd(), script)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    if _is_importable(path):
        import runpy

        sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    with open(path, "rb") as file:
        source = file.read()
    is_compiled = path.endswith(".pyc")
    loader = machinery.SourcelessFileLoader if is_compiled else machinery.SourceFileLoader
    vars(main).update(__file__=path, __cached__=None, __loader__=loader("__main__", path))
    code = marshal.loads(source[16:]) if is_compiled else compile(source, path, "exec")
    exec(code, vars(main))


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    follows_ours = False
    while traceback is not None:
        file = traceback.tb_frame.f_code.co_filename
        if file.startswith(_OURS):
            follows_ours = True
            while kept and kept[-1].tb_frame.f_code.co_filename.endswith(_DISPATCH):
                kept.pop()
        elif not (follows_ours and file.endswith(_DISPATCH)):
            follows_ours = False
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _trim(error: BaseException | None, seen: set[int]) -> None:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        error.__traceback__ = _without_our_frames(error.__traceback__)
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in (error.__cause__, error.__context__, *members):
            _trim(other, seen)


def _report(error: BaseException) -> int:
    """Print what Python would, and return its exit status."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    _trim(error, set())
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except SystemExit as leaving:
        return _report(leaving)
    except BaseException as failure:
        print("Error in sys.excepthook:", file=sys.stderr)
        sys.__excepthook__(type(failure), failure, failure.__traceback__)
        print("\nOriginal exception was:", file=sys.stderr)
        sys.__excepthook__(type(error), error, error.__traceback__)
    return 1


def _main() -> None:
    if not sys.flags.safe_path:
        del sys.path[0]
    split = sys.argv.index("--")
    session = _Session(dict(option.partition("=")[::2] for option in sys.argv[1:split]))
    del sys.argv[: split + 1]
    sys.orig_argv[1:] = sys.argv
    error = None
    try:
        _run(sys.argv[0])
    except BaseException as raised:
        error = raised
    status = 0 if error is None else _report(error)
    # Python's own next steps, taken early so that the blocks cover them.
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    is_well = session.close(error)
    if type(error) is KeyboardInterrupt:  # Python then ends by the signal, as a shell expects.
        sys.excepthook = lambda *_: None
        raise error
    sys.exit(status or int(not is_well))


if __name__ == "__main__":
    _launcher = sys.modules[__name__]  # The script takes its place there.
    _main()
