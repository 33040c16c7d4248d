"""How a GGUF file's optional keys are read."""

import struct
from dataclasses import replace

import pytest

from samebits.reference import llama
from samebits.reference.llama import gguf_file, storage
from samebits.reference.llama.tokenizer import BYTE, CONTROL, NORMAL, Tokenizer, relevant
from samebits.verify.gates.llama.files import SMALL


def tokenizer(tokens, model="llama", **keys):
    keys |= {"model": model, "tokens": list(tokens)}
    return Tokenizer({f"tokenizer.ggml.{key}": value for key, value in keys.items()}, len(tokens))


def loaded_with(folder, keys):
    """A small model, whose file has these keys too."""
    llama.save(path := folder / "model.gguf", llama.Llama.from_seed(SMALL, 0))
    with path.open("rb") as stream:
        (file := gguf_file.GGUFFile(stream)).keys |= keys
        return storage._config(file)


@pytest.mark.parametrize(
    ("key", "neutral", "other"),
    [
        ("llama.expert_count", 0, 1),
        ("llama.expert_used_count", 0, 1),
        ("llama.use_parallel_residual", False, True),
        ("llama.attention.causal", True, False),
        ("llama.attention.clamp_kqv", 0.0, 1.0),
        ("llama.attention.max_alibi_bias", 0.0, 1.0),
        ("llama.attention.sliding_window", 0, 1),
        ("llama.rope.scaling.attn_factor", 1.0, 2.0),
        ("llama.rope.scaling.type", "none", "yarn"),
        ("split.count", 0, 2),
    ],
)
def test_a_key_is_taken_only_if_it_changes_nothing(tmp_path, key, neutral, other):
    assert loaded_with(tmp_path, {key: neutral}) == SMALL
    with pytest.raises(ValueError, match="not implemented"):
        loaded_with(tmp_path, {key: other})


def test_a_rope_factor_of_zero_is_none(tmp_path):
    assert loaded_with(tmp_path, {"llama.rope.scaling.factor": 0.0}) == SMALL
    assert loaded_with(tmp_path, {"llama.rope.scaling.factor": 2.0}) == replace(SMALL, rope_scale=2)


@pytest.mark.parametrize("number", [2**32 - 1, 2**32])
def test_an_integer_is_stored_in_the_least_type_that_holds_it(tmp_path, number):
    import gguf

    (model := llama.Llama.from_seed(SMALL, 0)).metadata = {"tokenizer.note": number}
    llama.save(path := tmp_path / "model.gguf", model)
    field = gguf.GGUFReader(path).fields["tokenizer.note"]
    assert (field.contents(), field.parts[-1].itemsize) == (number, 4 if number < 2**32 else 8)


@pytest.mark.parametrize(
    ("version", "is_big_endian"),
    [(b"\0\0\0\1", True), (b"\0\0\0\3", True), (b"\0\0\0\0", False), (b"\3\0\0\1", False)],
)
def test_only_a_swapped_version_is_called_big_endian(tmp_path, version, is_big_endian):
    (path := tmp_path / "model.gguf").write_bytes(b"GGUF" + version + bytes(16))
    with pytest.raises(ValueError) as caught:
        llama.load(path)
    assert ("big-endian" in str(caught.value)) == is_big_endian


def test_only_the_name_of_phi3_matters_to_a_tokenizer():
    assert relevant({"general.name": "Llama", "general.author": "Phi-3"}) == {}
    assert relevant({"general.name": "Phi-3"}) == {"general.name": "Phi-3"}


def test_the_default_first_and_last_tokens():
    found = tokenizer("uvwx", add_eos_token=True, add_space_prefix=False)
    assert (found.encode("x"), found.end_ids) == ([1, 3, 2], {2})
    assert tokenizer("uvwx", "gpt2").end_ids == set()


@pytest.mark.parametrize("key", ["eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"])
@pytest.mark.parametrize("token", [-1, 0, 3, 4])
def test_an_end_token_must_be_in_the_vocabulary(key, token):
    assert tokenizer("uvwx", "gpt2", **{f"{key}_token_id": token}).end_ids == {token} & {0, 3}


def test_a_first_token_must_be_in_the_vocabulary():
    assert tokenizer("uvwx", bos_token_id=3).encode("") == [3]
    with pytest.raises(ValueError, match="bos_token_id, 4, is not in the vocabulary"):
        tokenizer("uvwx", bos_token_id=4)


def test_an_infill_token_is_known_by_its_name_only_if_no_key_gives_one():
    def encoded(**keys):
        return tokenizer([*"<PRE>x", "<PRE>"], "gpt2", merges=[], **keys).encode(
            "<PRE>", special=True
        )

    assert encoded() == [6]
    assert encoded(prefix_token_id=5) == encoded(fim_pre_token_id=5) == [0, 1, 2, 3, 4]


def test_every_byte_has_its_letter():
    from tokenizers.pre_tokenizers import ByteLevel

    letters = sorted(ByteLevel.alphabet())
    found = tokenizer(letters, "gpt2")
    assert sorted(found.to_bytes(range(256))) == [*range(256)]
    text = "".join(map(chr, [*range(256), 0x800, 0x10000]))
    splitter = ByteLevel(add_prefix_space=False, use_regex=False)
    assert "".join(letters[n] for n in found.encode(text)) == splitter.pre_tokenize_str(text)[0][0]


def test_only_256_tokens_stand_for_bytes():
    found = tokenizer(["<0x00>", "<0xFF>", "<0x100>"], token_type=[BYTE, BYTE, NORMAL])
    assert found.to_bytes([0, 1, 2]) == b"\0\xff<0x100>"


@pytest.mark.parametrize("control", range(3))
def test_a_merge_with_a_control_token_is_left_out(control):
    types = [CONTROL if place == control else NORMAL for place in range(4)]
    found = tokenizer(["a", "b", "ab", "c"], "gpt2", merges=["a b"], token_type=types)
    assert found.encode("c") == [3]


def test_merges_are_needed_only_for_longer_tokens():
    assert tokenizer(["a", "b", "ab"], "gpt2", merges=["a b"]).encode("ab") == [2]
    with pytest.raises(ValueError, match="merges is missing"):
        tokenizer(["aa", "bb"], "gpt2")


def test_words_are_cut_only_by_the_files_own_pattern():
    found = tokenizer([".", "a", ".a"], "gpt2", merges=[". a"], pre="qwen2")
    assert found.encode(".a") == [2]


@pytest.mark.parametrize("letter", ["\ud800", "\udfff"])
def test_a_lone_surrogate_is_refused(letter):
    with pytest.raises(ValueError, match="not valid Unicode"):
        tokenizer("uvwx", "gpt2").encode(letter)


@pytest.mark.parametrize(
    ("entry", "value"),
    [
        (struct.pack("<QIB", 0, 0, 7), 7),  # The smallest key has no name, and one byte.
        (struct.pack("<QIIQQ3s", 0, 9, 8, 1, 3, b"abc"), ["abc"]),
    ],
)
def test_a_file_may_end_with_its_last_key_and_have_as_many_as_the_limit(
    tmp_path, monkeypatch, entry, value
):
    monkeypatch.setattr(gguf_file, "_MOST_ENTRIES", 1)
    (path := tmp_path / "model.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + entry)
    with path.open("rb") as stream:
        assert gguf_file.GGUFFile(stream).keys[""] == value
