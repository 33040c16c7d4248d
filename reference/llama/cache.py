"""The keys and values of one sequence's earlier positions."""

import numpy as np

from samebits.reference import ops
from samebits.reference.dtypes import FLOAT32
from samebits.reference.llama.config import Config
from samebits.reference.native.memory import Array

_FIRST_CAPACITY = 32


class Cache:
    """It grows by doubling, so a long context costs nothing until it is used.

    Its owner knows how much of it is filled, so a step that is cut short leaves nothing to undo.
    """

    def __init__(self, config: Config) -> None:
        self._context = config.context
        self._layers = [np.empty((2, config.key_heads, 0, config.head_width), FLOAT32)]
        self._layers *= config.layers

    def attend(self, start: int, layer: int, q: Array, k: Array, v: Array) -> Array:
        """Keep k and v from position `start` on. All are [positions, heads, features]."""
        stop = start + len(q)
        held = self.with_room(layer, start, stop)
        keys, values = held[0, :, :stop], held[1, :, :stop]
        keys[:, start:], values[:, start:] = k.swapaxes(0, 1), v.swapaxes(0, 1)
        mixed: Array = ops.attention(q.swapaxes(0, 1), keys, values, None, True, None)
        return mixed.swapaxes(0, 1)

    def with_room(self, layer: int, filled: int, needed: int) -> Array:
        """A layer's [keys and values, heads, capacity, features]."""
        if needed > self._layers[layer].shape[2]:
            self._grow(layer, filled, needed)
        return self._layers[layer]

    def _grow(self, layer: int, filled: int, needed: int) -> None:
        old = self._layers[layer]
        _, heads, capacity, features = old.shape
        capacity = max(needed, min(max(2 * capacity, _FIRST_CAPACITY), self._context))
        new = np.empty((2, heads, capacity, features), FLOAT32)
        new[:, :, :filled] = old[:, :, :filled]
        self._layers[layer] = new
