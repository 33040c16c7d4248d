"""Runs one sequence's decoding step as a single compiled call, on the fast engine.

A step streams every weight through the processor's caches, which evicts the interpreter's code and
data. Run op by op, it then spends a third of its time in Python. So the step's kernel calls are
recorded once, on a `Replay`, and played back for each token.
"""

from functools import partial
from operator import is_
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from samebits.reference import engines, hooks
from samebits.reference.dtypes import FLOAT32, INT64
from samebits.reference.engines.base import MATMUL_BLOCK, Engine
from samebits.reference.engines.fast import attention, indexing, rotary
from samebits.reference.engines.fast.engine import FastEngine
from samebits.reference.engines.fast.replay import Replay
from samebits.reference.llama.cache import KVCache
from samebits.reference.llama.config import Config, weight_shapes
from samebits.reference.llama.model import Llama, apply_layers, rope_settings, to_logits
from samebits.reference.native import parallel
from samebits.reference.native.memory import Array
from samebits.reference.ops.attention import scale_factor
from samebits.reference.ops.op import OPS
from samebits.reference.ops.rotary import tables_for
from samebits.reference.tensor import storage


class _RecordedStep:
    def __init__(
        self, e: Engine, config: Config, weights: dict[str, Array], caches: list[Array]
    ) -> None:
        self._config, self._caches, self._replay = config, caches, Replay(e.threads)
        self._settings, self._parts = _dependencies(e, config, weights, caches)
        self._embedding = weights["token_embd.weight"]
        self._x = np.empty((1, config.width), FLOAT32)
        self._position, self._key_counts = np.zeros(1, INT64), list[Array]()
        self._tables = [table.copy() for table in self._tables_now(e)]
        self._scale = scale_factor(e, caches[0], None)
        names = "add", "mul", "silu", "linear", "rms_norm"
        ops = SimpleNamespace(**{name: partial(_result, name, self._replay) for name in names})
        x = apply_layers(ops, config, weights, self._x, self._rotate, self._attend)
        self._logits: Array = to_logits(config, weights, x, ops)

    def is_valid_for(
        self, e: Engine, config: Config, weights: dict[str, Array], caches: list[Array]
    ) -> bool:
        settings, parts = _dependencies(e, config, weights, caches)
        return settings == self._settings and all(map(is_, parts, self._parts))

    def _tables_now(self, e: Engine) -> tuple[Array, Array, Array]:
        settings = rope_settings(self._config)
        return tables_for(e, self._position[:, None], self._config.head_width, *settings)

    def _rotate(self, x: Array) -> Array:
        return rotary.rotate(self._replay, x, *self._tables)

    def _attend(self, layer: int, q: Array, k: Array, v: Array) -> Array:
        keys, values = self._caches[layer]
        for new, cached in (k, keys), (v, values):
            sizes = cached.shape[1:]
            self._replay.split_range(
                indexing.put_rows, len(cached), 1, *sizes, self._position, new, cached
            )
        mixed, count = attention.decoding_step(
            self._replay, q.swapaxes(0, 1), keys, values, self._scale
        )
        self._key_counts.append(count)
        return mixed.swapaxes(0, 1)

    def __call__(self, e: Engine, token: int, position: int) -> Array:
        assert 0 <= position < self._caches[0].shape[2]  # The kernels have no bounds checks.
        self._x[0], self._position[0] = self._embedding[token], position
        for table, now in zip(self._tables, self._tables_now(e), strict=True):
            table[...] = now
        for count in self._key_counts:
            count[0] = position + 1
        self._replay.play()
        return self._logits.copy()


def _dependencies(
    e: Engine, config: Config, weights: dict[str, Array], caches: list[Array]
) -> tuple[list[object], list[object]]:
    """A recorded step stays valid while these values are equal, and these objects are the same."""
    return [e.threads, *weights], [config, *weights.values(), *caches]


def _result(name: str, e: Replay, *arguments: Any) -> Any:
    return OPS[name].recipe(e, *arguments)[0]


# Steps are kept apart from their caches, since a cache may be copied, and a copied step would still
# point into the original's arrays.
_steps: WeakKeyDictionary[KVCache, _RecordedStep] = WeakKeyDictionary()


def _can_replay(config: Config, weights: dict[str, Array], caches: list[Array]) -> bool:
    """Check what the ops would: a replay skips their checks, and users may replace a parameter."""
    width, capacity = config.head_width, caches[0].shape[2]
    return (
        {name: weight.shape for name, weight in weights.items()} == dict(weight_shapes(config))
        and all(w.dtype == FLOAT32 and w.flags.c_contiguous for w in weights.values())
        and all(layer.shape == (2, config.key_heads, capacity, width) for layer in caches)
        and width <= MATMUL_BLOCK
        and attention.decoding_scratch_size(capacity, width, width) <= parallel.SCRATCH_SIZE
    )


def next_logits(model: Llama, cache: KVCache, token: int, position: int) -> Array | None:
    """Cache the token and return [1, vocabulary] logits; None if the ops must run one by one."""
    e, config = engines.current(), model.config
    if type(e) is not FastEngine or hooks.listener():
        return None
    weights = {name: storage(tensor) for name, tensor in model.parameters.items()}
    caches = [cache.reserve(layer, position, position + 1) for layer in range(config.layers)]
    step = _steps.get(cache)
    if step is None or not step.is_valid_for(e, config, weights, caches):
        _steps.pop(cache, None)  # It would keep replaced weights and an outgrown cache alive.
        if not _can_replay(config, weights, caches):
            return None
        step = _steps[cache] = _RecordedStep(e, config, weights, caches)
    return step(e, token, position)
