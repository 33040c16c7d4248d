"""The kernel cache's key changes with whatever a kernel is made from, and with little else."""

import sys
import textwrap
import types

import pytest
from trees import python

from samebits.reference.engines import soft
from samebits.reference.engines.fast import loops
from samebits.reference.native import cache, compiler, fingerprint

_PRELUDE = """
import contextlib, dataclasses, functools, operator, typing
import numpy as np
from llvmlite import ir
from numba import types
from samebits.reference.native.compiler import builtin, define, inline, routine
"""
# A module `far`, with ? where two versions differ; and what the kernel, in another module, returns.
ROUTES = {
    "a constant": ("N = ?", "far.N"),
    "the sign of zero": ("N = [0.0, 0.0, -0.0][?]", "far.N"),
    "an int or a bool": ("N = [0, 1, True][?]", "far.N"),
    "a callee": ("def f(): return ?", "far.f()"),
    "an operator in a callee": ("f = eval(['', 'lambda a: a < a', 'lambda a: a > a'][?])", "far.f"),
    "a callee's callee": ("def g(): return ?\ndef f(): return g()", "far.f()"),
    "a recursive callee": ("def g(): return f() + ?\ndef f(): return g()", "far.f()"),
    "nested code": ("N = ?\ndef f(): return [lambda: N for _ in ()]", "far.f()"),
    "beside nested code": ("N = ?\ndef f(): return N, lambda: 0", "far.f()"),
    "an attribute in nested code": ("N = ?\ndef f(e): return lambda: e.N", "far.f(far)"),
    "a default": ("def f(a=?): return a", "far.f()"),
    "a keyword default": ("def f(*, a=?): return a", "far.f()"),
    "a closure": ("f = (lambda n: lambda: n)(?)", "far.f()"),
    "which of two closures": (
        "make = lambda n: lambda: n\nA, B = make(0), make(1)\nT = A, B, [A, A, B][?]",
        "far.T",
    ),
    "a function's attribute": ("def f(): return f.n\nf.n = ?", "far.f()"),
    "a shadowed builtin": ("if ? == 2: min = max\ndef f(): return min(1, 2)", "far.f()"),
    "a long table": ("T = np.zeros(5000); T[2500] = ?", "far.T"),
    "a table's dtype": ("T = np.zeros(4, [0, 'i4', 'u4'][?])", "far.T"),
    "a NumPy scalar": ("N = np.float32(?)", "far.N"),
    "a dict": ("T = {'a': [(?,)]}", "far.T"),
    "a named tuple": ("class P(typing.NamedTuple): a: int\nT = P(?)", "far.T"),
    "a dataclass": ("@dataclasses.dataclass\nclass P: a: int\nT = P(?)", "far.T"),
    "a base's method": ("class B:\n def f(self): return ?\nclass C(B): pass\nT = C()", "far.T"),
    "a property": ("class C:\n n = property(lambda self: ?)", "far.C"),
    "a bound method": ("class C:\n def f(s): return s.n\nc = C(); c.n = ?; f = c.f", "far.f()"),
    "a dict's method": ("f = {0: ?}.get", "far.f(0)"),
    "a partial": ("f = functools.partial(max, ?)", "far.f(0)"),
    "a cached function": ("@functools.cache\ndef f(): return ?", "far.f()"),
    "a library's wrapper": ("@contextlib.contextmanager\ndef f(): yield ?", "far.f()"),
    "a module as an argument": ("N = ?\ndef f(e): return e.N", "far.f(far)"),
    "another library function": ("f = [0, np.sin, np.cos][?]", "far.f(0)"),
    "inlining": ("@[0, inline, routine][?]\ndef f(): return 0", "far.f()"),
    "an instruction": ("@builtin(int)\ndef f(builder): return ir.IntType(64)(?)", "far.f()"),
    "its signature": ("@builtin([0, int, bool][?])\ndef f(builder): pass", "far.f()"),
    "a definition": ("def f(): pass\ndefine(f, lambda: None, lambda *_: ?)", "far.f()"),
    "an operator's meaning": ("define(operator.matmul, lambda *_: None, lambda *_: ?)", "0"),
    "an IR constant": ("N = ir.IntType(32)(?)", "far.N"),
    "what a pointer points to": ("T = ir.IntType(32 * ?).as_pointer()", "far.T"),
    "a Numba type": ("T = types.UniTuple(types.int64, ?)", "far.T"),
}
HIDDEN = {
    "getattr": "def f(): return getattr(np, 'pi')",
    "getattr renamed": "get = getattr\ndef f(): return get(np, 'pi')",
    "globals": "def f(): return globals()['N']",
    "a namespace": "def f(): return np.__dict__",
    "attrgetter": "def f(): return operator.attrgetter('pi')",
    "an import": "def f():\n import math\n return math.pi",
    "getattr in nested code": "def f(): return lambda: getattr(np, 'pi')",
    "an import beside nested code": "def f():\n import math\n return lambda: 0",
    "a function of the standard library": "import shutil\nf = shutil.which",
    "a file": "def f(): return open('table').read()",
    "the environment": "import os\ndef f(): return os.environ['N']",
    "computed attributes": "def __getattr__(name): raise AttributeError(name)\nf = 0",
    "slots": "class C: __slots__ = ('n',)\nf = C()",
    "a subclass of dict": "class C(dict): pass\nf = C()",
    "an iterator": "f = iter([1])",
    "an array of objects": "f = np.array([None])",
    "a list that holds itself": "f = []; f.append(f)",
    "Numba's own decorator": "import numba\nf = numba.njit(lambda: 1)",
}


@pytest.fixture
def digest(monkeypatch):
    """Of a kernel that returns `result`, as a fresh process would see it. Nothing is compiled."""

    def take(source, result):
        declarations = {}
        for module in (fingerprint, compiler):
            monkeypatch.setattr(module, "DECLARATIONS", declarations)
        monkeypatch.setattr(fingerprint, "_operator_digests", {})
        monkeypatch.setattr(compiler, "infer_global", lambda *_: None)
        monkeypatch.setattr(compiler, "infer", lambda template: template)
        monkeypatch.setattr(compiler, "lower_builtin", lambda *_: lambda emit: emit)
        monkeypatch.setitem(sys.modules, "far", far := types.ModuleType("far"))
        exec(_PRELUDE + source, vars(far))
        return fingerprint.take(eval(f"lambda: {result}", {"far": far}), {}).digest

    return take


@pytest.mark.parametrize("route", ROUTES)
def test_a_change_by_any_route_changes_the_digest(route, digest):
    source, result = ROUTES[route]
    one, two = source.replace("?", "1"), source.replace("?", "2")
    moved = f"\n\nUNUSED = 5\ndef unused(): return open\n{one}"
    assert digest(one, result) == digest(moved, result) != digest(two, result)


@pytest.mark.parametrize("way", HIDDEN)
def test_what_the_walk_cannot_follow_is_refused(way, digest):
    with pytest.raises(fingerprint.Opaque):
        digest(HIDDEN[way], "far.f")


def test_an_extension_of_numba_is_followed_unless_it_uses_only_native(monkeypatch):
    inner, outer = (
        f"import numba\nimport samebits.reference.{x}".encode() for x in ("native", "f32")
    )
    sources = {"native/a.py": inner, "native/b.py": outer, "ops/c.py": inner, "native/d.py": b""}
    monkeypatch.setattr(cache, "_COMMON_SOURCES", sources)
    found = cache._extensions.__wrapped__()
    assert list(found) == ["samebits.reference.native.b", "samebits.reference.ops.c"]


def test_the_engines_loops_have_keys_of_their_own():
    """Else nothing is wrong, but every edit to the reference compiles them anew."""
    for loop in (soft.primitive_loop("exp"), *map(loops.primitive_loop, ("add", "exp"))):
        assert fingerprint.take(loop.kernel.function, cache._extensions()).parts


_PLANTED = {
    "far.py": """
        import numpy as np
        from samebits.reference.native.compiler import builtin, inline
        from samebits.reference.native.instructions import INT64
        GLOBAL, TABLE, HIDDEN, OVERLOADED = 10, np.array([0, 20]), 50, 60
        @inline
        def callee(): return 30
        @builtin(int)
        def instruction(builder): return INT64(40)
        @builtin(int)
        def reflecting(builder): return INT64(globals()["HID" + "DEN"])
        def stub(): pass
    """,
    "extension.py": """
        from numba.extending import overload
        from samebits.reference import far
        overload(far.stub)(lambda: lambda: far.OVERLOADED + 0)
    """,
    "near.py": """
        from samebits.reference import extension, far
        from samebits.reference.native.compiler import Program
        def returning(name, function):
            def kernel(i: int) -> int: return function(i)
            far.inline(function).__qualname__ = name
            return Program(kernel, name)
        KERNELS = [
            returning("global", lambda i: far.GLOBAL),
            returning("table", lambda i: far.TABLE[i]),
            returning("callee", lambda i: far.callee()),
            returning("instruction", lambda i: far.instruction()),
            returning("reflecting", lambda i: far.reflecting()),
            returning("overloaded", lambda i: far.stub()),
        ]
    """,
}
_RUN = """
from samebits.reference import far, near
from samebits.reference.native import cache
count = lambda: len(list(cache.folder().glob("*.kernel")))
before = count()
{}
print(*[kernel.code.call(1) for kernel in near.KERNELS], "stored", count() - before)
"""


def test_edits_in_other_files_reach_the_machine_code_and_other_edits_compile_nothing(tree):
    def run(first=""):
        folder = str(tree.folder / "cache")
        return python(
            _RUN.format(first), tree.folder, SAMEBITS_CACHE_DIR=folder, **tree.environment
        )

    for name, source in _PLANTED.items():
        (tree.package / "reference" / name).write_text(textwrap.dedent(source))
    assert run() == "10 20 30 40 50 60 stored 6\n"
    tree.plant("reference/far.py", "10, np.array([0, 20]), 50", "11, np.array([0, 21]), 51")
    tree.plant("reference/far.py", "return 30", "return 31")
    tree.plant("reference/far.py", "INT64(40)", "INT64(41)")
    assert run() == "11 21 31 41 51 60 stored 5\n"
    tree.plant("reference/tape.py", "import itertools", "import itertools, math")
    assert run() == "11 21 31 41 51 60 stored 1\n"  # The one that reflects.
    tree.plant("reference/far.py", "51, 60", "51, 61")
    assert run() == "11 21 31 41 51 61 stored 6\n"
    tree.plant("reference/extension.py", "+ 0", "+ 1")
    assert run() == "11 21 31 41 51 62 stored 6\n"


def test_a_callee_compiled_under_a_patch_does_not_reach_the_cache(tmp_path):
    script = """
from samebits.reference.native.compiler import Program, inline
N = 1
@inline
def callee(): return N
def first() -> int: return callee()
def second() -> int: return callee() + 10
if {}:
    N = 2
    assert Program(first).code.call() == 2
    N = 1
print(Program(second).code.call())
"""
    cold = {"SAMEBITS_CACHE_DIR": str(tmp_path)}
    python(script.format(True), tmp_path, **cold)
    assert python(script.format(False), tmp_path, **cold) == "11\n"
