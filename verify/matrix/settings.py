"""The settings that this host can run a script in, and how to tell that each took effect."""

import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Left in the caller's environment, these would put every setting on one path.
_CLEARED = (
    *("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "OPENBLAS_CORETYPE"),
    *("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"),
)
# For each variable: the sign that shows its effect, and what that must hold for each value.
_SIGNS = {
    "ATEN_CPU_CAPABILITY": ("ATen", {"default": "DEFAULT", "avx2": "AVX2"}),
    "ONEDNN_MAX_CPU_ISA": ("oneDNN", {"SSE41": "SSE4.1", "AVX2": "AVX2"}),
    "MKL_CBWR": ("MKL mode", {}),
    "MKL_ENABLE_INSTRUCTIONS": ("MKL", {"SSE4_2": "SSE4.2", "AVX2": "AVX2"}),
    "OPENBLAS_CORETYPE": ("OpenBLAS", {}),
    "NUMBA_CPU_NAME": ("Numba", {}),
}


@dataclass(frozen=True)
class Setting:
    label: str
    threads: int = 1
    hash_seed: int = 0
    paths: Mapping[str, str] = field(default_factory=dict)  # Variables that choose kernels.

    @property
    def variables(self) -> dict[str, str]:
        # Unless told otherwise, MKL and torch use no more threads than there are cores.
        threads = dict.fromkeys(_THREADS, str(self.threads)) | {"MKL_DYNAMIC": "FALSE"}
        return {**threads, "PYTHONHASHSEED": str(self.hash_seed), **self.paths}

    def environment(self) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if name not in _CLEARED}
        # More threads than cores would spend their time spinning.
        return {"OMP_WAIT_POLICY": "PASSIVE"} | kept | self.variables

    def unmet(self, signs: Mapping[str, str]) -> list[str]:
        """Whatever a run's signs show not to have taken effect."""
        found = [
            f"the script set {name} to {signs[name]}"
            for name, value in self.variables.items()
            if signs.get(name, value) != value
        ]
        if signs.get("threads") != str(self.threads):
            found.append(f"torch's thread count was {signs.get('threads', 'not seen')}")
        for name in filter(_SIGNS.__contains__, self.paths):
            (sign, marks), value = _SIGNS[name], self.paths[name]
            if sign not in signs:
                found.append(f"{name} left no sign")
            elif marks.get(value, value).lower() not in signs[sign].lower():
                found.append(f"{sign} was {signs[sign]}, not {value}")
        return found


def _processor() -> set[str]:
    """The words that describe it: its maker, and its features where the system lists them."""
    words = {platform.machine().lower(), *platform.processor().split()}
    with suppress(OSError):
        words |= set(Path("/proc/cpuinfo").read_text(errors="replace").partition("\n\n")[0].split())
    return words


def _paths(exact: bool) -> list[dict[str, str]]:
    """Each asks for less than the processor has. A library's narrowest comes first."""
    has = _processor()
    is_x86, is_wide = bool(has & {"x86_64", "amd64"}), "avx512f" in has
    is_intel = "GenuineIntel" in has  # On other makes, MKL heeds only COMPATIBLE.
    offers = [
        ("ATEN_CPU_CAPABILITY", "default", bool(has & {"avx2", "sve"})),
        ("ATEN_CPU_CAPABILITY", "avx2", is_wide),
        ("ONEDNN_MAX_CPU_ISA", "SSE41", "avx" in has),
        ("ONEDNN_MAX_CPU_ISA", "AVX2", is_wide),
        ("MKL_CBWR", "COMPATIBLE", is_x86 and platform.system() != "Darwin"),
        ("MKL_ENABLE_INSTRUCTIONS", "SSE4_2", is_intel and "avx2" in has),
        ("MKL_ENABLE_INSTRUCTIONS", "AVX2", is_intel and is_wide),
        ("OPENBLAS_CORETYPE", "Nehalem", "avx" in has),
        ("OPENBLAS_CORETYPE", "Haswell", is_wide),
        ("OPENBLAS_CORETYPE", "ARMV8", "asimd" in has),
    ]
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    return [{name: value} for name, value, can in offers if can] + [generic] * exact


def available(exact: bool = False) -> list[Setting]:
    """The first is the baseline. Each other changes one thing, and the last changes all."""
    paths = _paths(exact)
    narrowest = {name: value for path in reversed(paths) for name, value in path.items()}
    return [
        Setting("1 thread"),
        *(Setting(f"{count} threads", threads=count) for count in (2, 3, 8)),
        *(Setting("=".join(next(iter(path.items()))), paths=path) for path in paths),
        *(Setting(f"hash seed {seed}", hash_seed=seed) for seed in (1, 2)),
        Setting("oldest code paths, 3 threads, hash seed 3", 3, 3, narrowest),
    ]


def quick(exact: bool = False) -> list[Setting]:
    """The two that are farthest apart."""
    first, *_, last = available(exact)
    return [first, last]
