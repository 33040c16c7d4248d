"""Checks both kinds of tokenizer against plain oracles, on random vocabularies."""

from collections.abc import Iterator
from itertools import product
from random import Random

from samebits.reference.llama.tokenizer import BYTE, CONTROL, NORMAL, SPACE, Tokenizer
from samebits.verify.common.result import Result
from samebits.verify.gates.findings import Findings
from samebits.verify.gates.registry import Run, gate
from samebits.verify.oracles import merging

_LETTERS = "abcdé語"
_NOT_IN_VOCABULARY = ["\n", "\t", "\0", "😀", "ß", "e\u0301", "<s>", "<0x41>", "  "]

TokenizerCase = tuple[Tokenizer, str, list[int]]


def _tokenizer(tokens: list[str], types: list[int], **keys: object) -> Tokenizer:
    keys |= {"tokens": tokens, "token_type": types, "bos_token_id": 0}
    return Tokenizer({f"tokenizer.ggml.{key}": value for key, value in keys.items()}, len(tokens))


def _merges(random: Random, alphabet: list[str], count: int) -> list[tuple[str, str]]:
    """Random merges, each of which makes a new token. Short tokens are the likeliest."""
    tokens, merges = list(alphabet), list[tuple[str, str]]()
    while len(merges) < count:
        left, right = (random.choice(random.choice([alphabet, tokens])) for _ in range(2))
        if left + right not in tokens:
            tokens.append(left + right)
            merges.append((left, right))
    return merges


def _piece_cases(random: Random, levels: int) -> Iterator[TokenizerCase]:
    """SentencePiece cases. Scores take `levels` values, so with fewer levels more pieces tie."""
    alphabet = [SPACE, *_LETTERS]
    pieces = alphabet + [left + right for left, right in _merges(random, alphabet, 80)]
    scores = {piece: float(-random.randrange(levels)) for piece in pieces}
    tokens = ["<s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    types = [CONTROL] + [BYTE] * 256 + [NORMAL] * len(pieces)
    listed = [scores.get(token, 0.0) for token in tokens]
    tokenizer = _tokenizer(tokens, types, model="llama", scores=listed)
    for length in range(40):
        text = "".join(random.choices([*f" {_LETTERS}" * 6, *_NOT_IN_VOCABULARY], k=length))
        yield tokenizer, text, [0, *map(tokens.index, merging.by_scores(text, scores))]


def _words(random: Random, count: int, digits: int) -> list[str]:
    """Text that is already split into words, so that the oracle needs no regular expression."""
    words = []
    for _ in range(count):
        words.append(" " + "".join(random.choices(_LETTERS, k=random.randint(1, 9))))
        number = "".join(random.choices("12", k=random.randint(1, 7)))
        in_groups = [number[at : at + digits] for at in range(0, len(number), digits)]
        words += random.choice([[], [], ["'s"], ["😀"], [" <", "s", ">"], in_groups])
    return words


def _byte_cases(random: Random, pre: str, digits: int) -> Iterator[TokenizerCase]:
    alphabet = list(dict.fromkeys(map(merging.byte_letter, f" 12's{_LETTERS}".encode())))
    merges = _merges(random, alphabet, 150)
    tokens = ["<s>", *map(merging.byte_letter, range(256)), *map("".join, merges)]
    types = [CONTROL] + [NORMAL] * (len(tokens) - 1)
    tokenizer = _tokenizer(tokens, types, model="gpt2", pre=pre, merges=[*map(" ".join, merges)])
    is_llama3 = pre == "llama-bpe"  # It adds BOS, and skips merging for a word that is a token.
    for count in range(15):
        words, wanted = _words(random, count, digits), ["<s>"] if is_llama3 else []
        for word in words:
            parts = merging.by_merges([word], merges)
            wanted += ["".join(parts)] if is_llama3 and "".join(parts) in tokens else parts
        yield tokenizer, "".join(words), [*map(tokens.index, wanted)]


def _wrong_ends() -> list[str]:
    """`<|end|>` ends a text, unless the vocabulary also has tokens that call a tool and return."""
    problems = []
    for calls, returns in product(("<|call|>", "<|calls|>", "a"), ("<|return|>", "<|flush|>", "b")):
        tokens = ["<s>", "c", "d", "<|end|>", calls, returns]
        ends = _tokenizer(tokens, [NORMAL] * 6, model="llama", scores=[0.0] * 6).end_ids
        if (3 in ends) != (calls == "a" or returns == "b"):
            problems.append(f"the end tokens of {tokens} are {sorted(ends)}")
    return problems


@gate(
    "llama.tokenizers",
    "SentencePiece and byte-level tokenizers match plain versions of their algorithms, even "
    "where scores tie, and decode to the original text. A control token's name stays plain text.",
    needs=("tokenizers",),
)
def tokenizers(run: Run) -> Result:
    random, problems, cases = run.random(), [], list[TokenizerCase]()
    for _ in range(run.size(3, 100)):
        for levels in (10**6, 4, 1):
            cases += _piece_cases(random, levels)
        for pre, digits in (("gpt-2", 7), ("smollm", 1), ("qwen2", 1), ("llama-bpe", 3)):
            cases += _byte_cases(random, pre, digits)
    for tokenizer, text, wanted in cases:
        if (got := tokenizer.encode(text)) != wanted:
            problems.append(f"{text!r} gives {got}, not {wanted}")
        elif (back := tokenizer.decode(got)) != text:
            problems.append(f"{text!r} comes back as {back!r}")
    return Findings(len(cases), problems + _wrong_ends()).result("texts")
