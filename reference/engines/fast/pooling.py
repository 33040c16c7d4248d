"""The fast engine's kernel for max pooling of any rank. Its recipe is in `ops/pooling.py`."""

import numpy as np

from samebits.reference.dtypes import FLOAT32, INT64
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.fast.reductions import flip_negative
from samebits.reference.f32.formats import INFINITY, SIGN
from samebits.reference.native.instructions import bits_float, canonical, float_bits
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Array, Floats, Longs
from samebits.reference.native.transposing import contiguous

_NO_RANK = -(1 << 31)  # Below that of any float.
_MINUS_INFINITY = SIGN | INFINITY


@Kernel
def window_maxima(
    start: int,
    stop: int,
    area: int,
    taps: int,
    windows: int,
    places: Longs,
    images: Floats,
    maxima: Floats,
    winners: Longs,
) -> None:
    """`places` is [windows, taps]. Floats are compared by their ranks as integers."""
    for image in range(start, stop):
        x = images + image * area
        for window in range(windows):
            own = places + window * taps
            best, winner = np.int32(_NO_RANK), own[0]
            for tap in range(taps):
                if own[tap] < area:
                    rank = flip_negative(np.int32(float_bits(canonical(x[own[tap]]))))
                    winner = own[tap] if rank > best else winner
                    best = max(best, rank)
            bits = _MINUS_INFINITY if best == _NO_RANK else np.int64(flip_negative(best))
            maxima[image * windows + window] = bits_float(bits)
            winners[image * windows + window] = winner


@FastEngine.fused.register("max_pool", where=lambda images, places: images.size * places.size > 0)
def max_pool(e: FastEngine, images: Array, places: Array) -> tuple[Array, Array]:
    (count, area), (taps, windows) = images.shape, places.shape
    maxima, winners = (np.empty((count, windows), dtype) for dtype in (FLOAT32, INT64))
    arrays = np.ascontiguousarray(places.T, INT64), contiguous(images), maxima, winners
    e.launch(window_maxima, count, count * places.size, area, taps, windows, *arrays)
    return maxima, winners
