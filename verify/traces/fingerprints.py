"""Shrinks a large array 256-fold, at the speed of memory, for SHA-256 to finish.

Each block of 1,024 words becomes two sums of UMAC's hash NH, under two fixed keys. Blocks that
differ have equal sums for at most one choice of keys in 2^64. Blocks that differ in one word never
have, since each product is exact and the keys differ at every place.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from samebits.reference.native.compiler import inline
from samebits.reference.native.kernel import Kernel
from samebits.reference.native.memory import Longs, Words
from samebits.verify.digests import FLOATS, patterns

SCHEME = "samebits.fingerprint.1"
_BLOCK, _HALF = 1024, 512
_INFINITY, _NAN = FLOATS["float32"]
_MAGNITUDE = 0x7FFF_FFFF
KEYS = np.frombuffer(hashlib.shake_256(SCHEME.encode()).digest(8 * _BLOCK), "<u4")


@inline
def _canonical(word: int, largest: int) -> np.uint32:
    is_nan = np.int32(word & _MAGNITUDE) > np.int32(largest)
    return np.uint32(_NAN) if is_nan else np.uint32(word)


@inline
def _keyed(word: np.uint32, key: int) -> np.uint64:
    return np.uint64(np.uint32(word + key))


def _sum_blocks(count: int, largest: int, words: Words, keys: Words, sums: Longs) -> None:
    for block in range(count):
        own, first, second = words + block * _BLOCK, np.uint64(0), np.uint64(0)
        for i in range(_HALF):
            x, y = _canonical(own[i], largest), _canonical(own[i + _HALF], largest)
            first += _keyed(x, keys[i]) * _keyed(y, keys[i + _HALF])
            second += _keyed(x, keys[i + _BLOCK]) * _keyed(y, keys[i + _BLOCK + _HALF])
        sums[2 * block], sums[2 * block + 1] = first, second  # type: ignore[assignment]


# The cache of kernels sees no edit outside the reference, so the name carries this file's digest.
_SOURCE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:16]
_kernel = Kernel(_sum_blocks, f"{__name__}.{_SOURCE}")


def shrunk(flat: np.ndarray) -> Iterator[np.ndarray]:
    """What to hash in the place of a contiguous row. All NaNs count alike, as in a digest."""
    is_float32 = flat.dtype == np.float32
    for piece in [flat] if is_float32 else patterns(flat):
        count = piece.nbytes // (4 * _BLOCK)
        sums = np.empty(2 * count, np.uint64)
        _kernel(count, _INFINITY if is_float32 else _MAGNITUDE, piece, KEYS, sums)
        yield sums
        if len(rest := piece[count * 4 * _BLOCK // piece.itemsize :]):
            yield from patterns(rest)
