"""AdamW with both moments in bfloat16: m in the high half of a 32-bit word, and v in the low.

Rounded to nearest, 0.999 * v is v again, and the moment stalls. So a moment rounds up with a
probability equal to the fraction that is dropped, by bits from the Philox stream.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.reference import random
from samebits.reference.dtypes import FLOAT32, DType
from samebits.reference.engines.base import Engine
from samebits.reference.engines.fast import packed
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.fusion import fused
from samebits.reference.native.memory import Array
from samebits.reference.optim.adam import AdamW, adam
from samebits.reference.optim.base import Optimizer, Settings
from samebits.reference.optim.parameters import Key, Parameters

_CHUNK = 1 << 14
_NANOSECONDS = 2  # For one element.

kernel = packed.step_kernel(adam.function, random.fill_blocks)


def _chunks(start: int, stop: int) -> Iterator[slice]:
    return (slice(first, min(first + _CHUNK, stop)) for first in range(start, stop, _CHUNK))


def _schedule(
    e: FastEngine, p: Array, moments: Array, g: Array, constants: list[Array], key: dict[str, int]
) -> None:
    fixed = key["seed"], key["stream"], np.stack(constants)

    def work(start: int, stop: int) -> None:
        is_plain = g.flags.c_contiguous
        for part in [slice(start, stop)] if is_plain else _chunks(start, stop):
            piece = g.reshape(-1)[part] if is_plain else g.flat[part]
            kernel(part.start, piece.size, p[part], moments[part], piece, *fixed)

    e.share(work, p.size, _NANOSECONDS * p.size)


def _rounded(moment: Array, noise: Array) -> Array:
    """bfloat16 patterns. Adding to the magnitude leaves infinities and the canonical NaN alone."""
    bits = moment.view(np.uint32)
    magnitude = bits & 0x7FFF_0000
    result: Array = np.where(magnitude == packed.LARGEST, bits, bits + noise) >> 16
    return result


@fused(_schedule)
def _step(
    e: Engine, p: Array, moments: Array, g: Array, constants: list[Array], key: dict[str, int]
) -> None:
    """`p` and `moments` are flat."""
    for part in _chunks(0, p.size):
        m, v = (moments[part] & 0xFFFF_0000).view(FLOAT32), (moments[part] << 16).view(FLOAT32)
        e.update(adam, p[part], m, v, g.flat[part], *constants)
        noise = random.bits(m.size, start=part.start, **key)
        moments[part] = _rounded(m, noise >> 16) << 16 | _rounded(v, noise & 0xFFFF)


def _stream(key: Key, step: int) -> int:
    """From the parameter's name, so that adding or reordering others does not change it."""
    return int.from_bytes(hashlib.sha256(f"{key}/{step}".encode()).digest()[:8], "little")


class PackedAdamW(AdamW):
    """AdamW in half the memory. `seed` chooses how the moments round."""

    _needs_order = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        seed: int = 0,
    ) -> None:
        own: dict[str, Any] = {"betas": betas, "eps": eps, "seed": seed}
        Optimizer.__init__(self, params, lr, weight_decay=weight_decay, **own)
        for key in self._params:
            if not isinstance(key, str | int):
                raise TypeError(f"{self._name}: a parameter's name must be a string, got {key!r}")

    def _own_settings(self, given: Settings) -> Settings:
        seed = random.unsigned(f"{self._name}: seed", given["seed"], 64)
        return super()._own_settings(given) | {"seed": seed}

    def _buffers(self, key: Key) -> dict[str, DType]:
        return {"moments": np.dtype(np.uint32)}

    def _update(self, e: Engine, key: Key, lr: float, g: Array) -> None:
        p, state = self._params[key]._array, self._state[key]
        draw = {"seed": self._settings[key]["seed"], "stream": _stream(key, state["step"])}
        _step(e, p.reshape(-1), state["moments"].reshape(-1), g, self._constants(e, key, lr), draw)
