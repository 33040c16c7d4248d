"""Lists the public names with their parameters, or with `--defaults` their defaults.

Run it at a release, to renew surface.txt and defaults.txt in tests/data.
"""

import importlib.util
import inspect
import pkgutil
import sys
from pathlib import Path


def _parameters_of(value):
    try:
        return inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []


def parameters(value):
    """As "a b=" for positional parameters and "*c *d=" for keyword-only ones; = marks a default."""
    return [
        f"{'*' if p.kind is p.KEYWORD_ONLY else ''}{p.name}{'' if p.default is p.empty else '='}"
        for p in _parameters_of(value)
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def defaults(value):
    """As "b=1", for those that are numbers, flags, words or tuples. A frozen class says so too."""
    plain = [p for p in _parameters_of(value) if type(p.default) in (bool, int, float, str, tuple)]
    is_frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    return [f"{p.name}={p.default!r}".replace(" ", "") for p in plain] + ["frozen"] * is_frozen


def members(name, value):
    yield name, value
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("samebits")]
        for member in sorted({key for base in ours for key in vars(base) if key[0] != "_"}):
            yield f"{name}.{member}", getattr(value, member)


def public_modules():
    for top in ("samebits.reference", "samebits.verify"):
        found = pkgutil.walk_packages(importlib.import_module(top).__path__, f"{top}.")
        for name in (top, *(module.name for module in found)):
            if "\n__all__" in Path(importlib.util.find_spec(name).origin).read_text():
                yield importlib.import_module(name)


if __name__ == "__main__":
    for module in public_modules():
        for public in sorted(module.__all__):
            for name, value in members(f"{module.__name__}:{public}", getattr(module, public)):
                if "--defaults" not in sys.argv:
                    print(name, *parameters(value))
                elif defaults(value):
                    print(name, *defaults(value))
