"""The tokenizer that a GGUF file describes. The `tokenizers` package does the merging."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from samebits.reference.llama.config import token_array
from samebits.reference.llama.extras import require

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # GGUF's token types.
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = ("llama-bpe", "llama3", "llama-v3")
# By `tokenizer.ggml.pre`: the patterns that cut text into words, one after the other.
_SPLITS = {
    "default": (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"),
    "gpt-2": (_GPT2,),
    "qwen2": (rf"{_WORDS}|\p{{N}}|{_REST}",),
    **dict.fromkeys(("smollm", "starcoder", "refact"), (r"\p{N}", _GPT2)),
    **dict.fromkeys(_LLAMA3, (rf"{_WORDS}|\p{{N}}{{1,3}}|{_REST}",)),
}

# Byte-level BPE spells a printable byte as itself, and the others from U+0100 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
_BYTE_OF |= {chr(0x100 + n): byte for n, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))}
_BYTE_TOKENS = {f"<0x{byte:02X}>": byte for byte in range(256)}


class _Keys:
    """`tokenizer.ggml.*`, checked as they are read."""

    def __init__(self, metadata: Mapping[str, Any], vocabulary: int) -> None:
        self._metadata, self._vocabulary = metadata, vocabulary

    def one(self, name: str, kind: type, default: Any = None) -> Any:
        value = self._metadata.get(key := f"tokenizer.ggml.{name}", default)
        if type(value) is not kind:
            article = "an" if kind is int else "a"
            fault = "missing" if value is None else f"not {article} {kind.__name__}"
            raise ValueError(f"{key} is {fault}")
        return value

    def several(self, name: str, kind: type, default: Any = None) -> list[Any]:
        values: list[Any] = self.one(name, list, default)
        if any(type(value) is not kind for value in values):
            raise ValueError(f"tokenizer.ggml.{name} must hold only {kind.__name__}")
        if kind is str and re.search("[\ud800-\udfff]", "".join(values)):
            raise ValueError(f"tokenizer.ggml.{name} is not UTF-8")
        return values

    def for_each_token(self, name: str, kind: type, default: Any = None) -> list[Any]:
        filled = None if default is None else [default] * self._vocabulary
        if len(values := self.several(name, kind, filled)) != self._vocabulary:
            sizes = f"{len(values)} entries, for a vocabulary of {self._vocabulary}"
            raise ValueError(f"tokenizer.ggml.{name} has {sizes}")
        return values

    def token(self, name: str, default: int | None = None) -> int:
        if not 0 <= (token := self.one(f"{name}_token_id", int, default)) < self._vocabulary:
            raise ValueError(f"tokenizer.ggml.{name}_token_id, {token}, is not in the vocabulary")
        return int(token)

    def ends(self, default: int | None) -> frozenset[int]:
        """An id outside the vocabulary stands for none."""
        defaults = {"eos": -1 if default is None else default, "eot": -1, "eom": -1}
        ids = [self.one(f"{name}_token_id", int, absent) for name, absent in defaults.items()]
        return frozenset(token for token in ids if 0 <= token < self._vocabulary)


class Tokenizer:
    """`end_ids` are the tokens with which the model ends its text."""

    def __init__(self, metadata: Mapping[str, Any], vocabulary: int) -> None:
        try:
            self._read(_Keys(metadata, vocabulary))
        except ValueError as error:
            raise ValueError(f"the tokenizer is unusable: {error}") from None

    def _read(self, keys: _Keys) -> None:
        if (model := keys.one("model", str)) not in ("llama", "gpt2"):
            raise ValueError(f"tokenizer.ggml.model {model!r} is not implemented")
        if keys.one("remove_extra_whitespaces", bool, False):
            raise ValueError("tokenizer.ggml.remove_extra_whitespaces is not implemented")
        self._tokens = keys.for_each_token("tokens", str)
        self._types = keys.for_each_token("token_type", int, NORMAL)
        self._by_pieces = pieces = model == "llama"
        self._prefix = " " * (pieces and keys.one("add_space_prefix", bool, True))
        self._letters: set[str] = set()  # Those that are pieces.
        self._fallbacks: dict[int, list[int]] = {}  # From a stray letter's id to its bytes' ids.
        self._merger = self._piece_merger(keys) if pieces else self._byte_merger(keys)
        bos, eos = (1, 2) if pieces else (None, None)
        opens = keys.one("add_bos_token", bool, pieces or keys.one("pre", str, "") in _LLAMA3)
        self._opening = [keys.token("bos", bos)] if opens else []
        self._closing = [keys.token("eos", eos)] if keys.one("add_eos_token", bool, False) else []
        self.end_ids = keys.ends(eos)
        self._whole = {
            False: self._ids(USER_DEFINED),
            True: self._ids(USER_DEFINED, CONTROL, UNKNOWN),
        }

    def _ids(self, *types: int) -> dict[str, int]:
        entries = enumerate(zip(self._tokens, self._types, strict=True))
        return {text: token for token, (text, kind) in entries if text and kind in types}

    def _piece_merger(self, keys: _Keys) -> Any:
        """SentencePiece joins the two neighbours that make the piece with the highest score."""
        tokenizers, scores = require("tokenizers"), keys.for_each_token("scores", float, 0.0)
        if any(map(math.isnan, scores)):
            raise ValueError("tokenizer.ggml.scores holds NaN")
        pieces = self._ids(NORMAL)
        spare = {
            text: token for text, token in self._ids(NORMAL, BYTE).items() if text in _BYTE_TOKENS
        }
        self._spelled = {_BYTE_TOKENS[text] for text in spare}
        self._letters = {piece for piece in pieces if len(piece) == 1}
        joinable = pieces | self._stray_letters(pieces, spare)
        merges = [
            (piece[:cut], piece[cut:])
            for piece in sorted(pieces, key=lambda piece: (-scores[pieces[piece]], -len(piece)))
            for cut in range(len(piece) - 1, 0, -1)
            if piece[:cut] in joinable and piece[cut:] in joinable and piece not in spare
        ]
        merger = tokenizers.Tokenizer(
            tokenizers.models.BPE(joinable | spare, merges, byte_fallback=True)
        )
        merger.normalizer = tokenizers.normalizers.Replace(" ", SPACE)
        return merger

    def _stray_letters(self, pieces: dict[str, int], spare: dict[str, int]) -> dict[str, int]:
        """Ids past the vocabulary, for letters that are only parts of pieces.

        SentencePiece lets those join others. The package would first turn them into bytes.
        """
        strays = sorted({*"".join(pieces.keys() - spare.keys())} - self._letters)
        ids = {letter: token for token, letter in enumerate(strays, len(self._tokens))}
        for letter, token in ids.items():
            if self._spelled.issuperset(letter.encode()):
                self._fallbacks[token] = [spare[f"<0x{byte:02X}>"] for byte in letter.encode()]
        return ids

    def _byte_merger(self, keys: _Keys) -> Any:
        tokenizers, words = require("tokenizers"), self._ids(NORMAL, BYTE)
        if (pre := keys.one("pre", str, "default")) not in _SPLITS:
            raise ValueError(f"tokenizer.ggml.pre {pre!r} is not implemented")
        self._spelled = {byte for letter, byte in _BYTE_OF.items() if letter in words}
        merges, known = [], set(self._tokens)
        needs_none = all(len(word) == 1 for word in words)  # An empty array is not saved.
        for merge in keys.several("merges", str, [] if needs_none else None):
            left, _, right = merge.partition(" ")
            if not (left and right and {left, right, left + right} <= known):
                raise ValueError(f"the merge {merge!r} does not join two tokens into a third")
            if left in words and right in words and left + right in words:
                merges.append((left, right))
        cutters = tokenizers.pre_tokenizers
        steps = [cutters.Split(tokenizers.Regex(pattern), "isolated") for pattern in _SPLITS[pre]]
        steps.append(cutters.ByteLevel(add_prefix_space=False, use_regex=False))
        merger = tokenizers.Tokenizer(
            tokenizers.models.BPE(words, merges, ignore_merges=pre in _LLAMA3)
        )
        merger.pre_tokenizer = cutters.Sequence(steps)
        return merger

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """Only with `special` does the name of a control token, such as `</s>`, stand for it."""
        if not isinstance(text, str):
            raise TypeError(f"the text must be a str, got {type(text).__name__}")
        whole, ids = self._whole[bool(special)], list(self._opening)
        names = sorted((name for name in whole if name in text), key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, names))})", text) if names else [text]
        for number, part in enumerate(parts):
            if number % 2:
                ids.append(whole[part])
            elif part:
                self._require_spelled(self._prefix + part)
                for token in self._merger.encode(self._prefix + part).ids:
                    ids += self._fallbacks.get(token, [token])
        return ids + self._closing

    def _require_spelled(self, text: str) -> None:
        """The package would drop, without a word, a character that it has no token for."""
        for letter in dict.fromkeys(text.replace(" ", SPACE) if self._by_pieces else text):
            if "\ud800" <= letter <= "\udfff":
                raise ValueError(f"the text is not valid Unicode: it holds {letter!r}")
            if letter not in self._letters and not self._spelled.issuperset(letter.encode()):
                raise ValueError(f"the vocabulary cannot spell U+{ord(letter):04X}, {letter!r}")

    def to_bytes(self, token_ids: Iterable[int]) -> bytes:
        """What the tokens add to a text. It may end inside a character. Control tokens add none."""
        ids = token_array(list(token_ids), len(self._tokens)).tolist()
        return b"".join(self._bytes(self._tokens[token], self._types[token]) for token in ids)

    def _bytes(self, text: str, kind: int) -> bytes:
        if kind not in (NORMAL, BYTE):
            return text.encode() if kind == USER_DEFINED else b""
        if not self._by_pieces:
            return b"".join(bytes([_BYTE_OF[c]]) if c in _BYTE_OF else c.encode() for c in text)
        if text in _BYTE_TOKENS:
            return bytes([_BYTE_TOKENS[text]])
        return text.replace(SPACE, " ").encode()

    def decode(self, token_ids: Iterable[int]) -> str:
        """A whole text, less the space that `encode` put first. Broken UTF-8 becomes U+FFFD."""
        return self.to_bytes(token_ids).decode(errors="replace").removeprefix(self._prefix)
