"""Checking one shard, and remembering the outcome for as long as nothing it depends on changes."""

import hashlib
import json
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import mpmath
import numpy as np

from samebits.reference import engine
from samebits.reference.native import cache, cache_root
from samebits.reference.native.memory import Array
from samebits.reference.text_files import write_text
from samebits.verify.common.digests import digest
from samebits.verify.gates.sweeps.subjects import CHUNK, SUBJECTS, SweptFunction

HARDEST_KEPT = 96
_EXAMPLES_KEPT = 5
_VERSION = 1
_C_LIBRARY = platform.libc_ver()
_CHECKER_DIGEST = cache.source_digest(
    Path(__file__).parents[2], ["oracles/*.py", "gates/sweeps/*.py"]
)


@dataclass
class Shard:
    key: str  # Names the source, the oracle, the compiler and the processor.
    index: int
    engine: str
    inputs: int = 0
    wrong: int = 0
    examples: list[str] = field(default_factory=list)
    close_calls: int = 0
    hardest: list[Any] = field(default_factory=list)  # [hardness, operand patterns]
    digest: str = ""  # SHA-256 of the raw results, little-endian.
    reused: bool = False


def current_key() -> str:
    oracles = _CHECKER_DIGEST, mpmath.__version__, _C_LIBRARY
    return digest([cache.build_key(), oracles, _VERSION])[:32]


def check(name: str, engines: Sequence[str], index: int, fresh: bool) -> list[dict[str, Any]]:
    """The shard's outcome on each engine, as JSON, so that a worker can return it."""
    found = {} if fresh else {e: shard for e in engines if (shard := _load(name, e, index))}
    if missing := [e for e in engines if e not in found]:
        for shard in _compute(name, missing, index):
            _save(name, shard)
            found[shard.engine] = shard
    return [asdict(found[e]) for e in engines]


def _compute(name: str, engines: Sequence[str], index: int) -> list[Shard]:
    subject, hard, close_calls = SUBJECTS[name], [], 0
    shards = [Shard(current_key(), index, e) for e in engines]
    hashers = {e: hashlib.sha256() for e in engines}
    for chunk in range(index * subject.chunks_in_shard, (index + 1) * subject.chunks_in_shard):
        patterns = subject.inputs(chunk)
        wanted, close = subject.expected(*patterns)
        hard += _rated(subject, patterns, close)
        close_calls += len(close)
        for shard in shards:
            with engine(shard.engine, threads=1):
                got = subject.swept_results(*patterns)
            hashers[shard.engine].update(got.astype(got.dtype.newbyteorder("<"), copy=False).data)
            _tally(name, shard, patterns, got, wanted)
    for shard in shards:
        shard.close_calls, shard.hardest = close_calls, hardest(hard)
        shard.digest = hashers[shard.engine].hexdigest()
    return shards


def _rated(subject: SweptFunction, patterns: list[Array], positions: Array) -> list[Any]:
    rows = ([int(bits[position]) for bits in patterns] for position in positions)
    return [[round(subject.hardness(*row), 4), row] for row in rows]


def hardest(rated: list[Any]) -> list[Any]:
    """The hardest, but each significand once: a root's hard cases repeat in every other binade."""
    distinct = {
        tuple(bits & 0x80FF_FFFF for bits in row): [hardness, row]
        for hardness, row in sorted(rated)
    }
    return sorted(distinct.values(), reverse=True)[:HARDEST_KEPT]


def _tally(name: str, shard: Shard, patterns: list[Array], got: Array, wanted: Array) -> None:
    if not got.shape == wanted.shape == (CHUNK,):
        raise AssertionError(f"{name} gave shape {got.shape} for {CHUNK} inputs")
    wrong = np.flatnonzero(got != wanted)
    shard.inputs += CHUNK
    shard.wrong += len(wrong)
    for position in wrong[: _EXAMPLES_KEPT - len(shard.examples)]:
        shard.examples.append(wrong_result(name, shard.engine, patterns, got, wanted, position))


def wrong_result(
    name: str, where: str, patterns: Sequence[Array], got: Array, wanted: Array, position: Any
) -> str:
    operands = ", ".join(f"{int(bits[position]):#010x}" for bits in patterns)
    values = f"{int(got[position]):#010x}, not {int(wanted[position]):#010x}"
    return f"{name}({operands}) on {where} is {values}"


def _path(name: str, engine_name: str, index: int) -> Path:
    return cache_root.root() / "sweeps" / current_key() / f"{name}.{engine_name}.{index}.json"


def _save(name: str, shard: Shard) -> None:
    content = {"version": _VERSION, "shard": asdict(shard), "check": digest([name, asdict(shard)])}
    with suppress(OSError):  # Without a writable folder, a sweep merely cannot resume.
        write_text(_path(name, shard.engine, shard.index), json.dumps(content))


def _load(name: str, engine_name: str, index: int) -> Shard | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        content = json.loads(_path(name, engine_name, index).read_bytes())
        shard = Shard(**content["shard"] | {"reused": True})
        intact = content["check"] == digest([name, content["shard"]])
        if intact and (shard.key, shard.engine, shard.index) == (current_key(), engine_name, index):
            return shard
    return None
