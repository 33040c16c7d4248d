"""The Llama's checks of its arguments, its tokenizer and its files."""

import struct
import sys
from dataclasses import replace

import numpy as np
import pytest
from trees import python

from samebits.reference import Tensor, llama, random
from samebits.reference.llama import gguf_file, tiny
from samebits.reference.llama.sampling import Sampler
from samebits.reference.llama.tokenizer import BYTE, NORMAL, SPACE, UNUSED, USER_DEFINED
from samebits.verify import digest, gradcheck
from samebits.verify.gates.llama.files import SMALL, write_foreign
from samebits.verify.oracles import merging


@pytest.fixture
def model():
    return llama.fixture(1)


def with_keys(model, /, **keys):
    changed = model.metadata | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return llama.Llama(model.config, model.parameters, changed)


@pytest.mark.parametrize(
    ("ids", "error", "cause"),
    [
        ([1, 10**6], ValueError, "token id 1000000 is not in the vocabulary"),
        ([-1], ValueError, "token id -1"),
        ([2**70], ValueError, f"token id {2**70}"),
        ([1.0], TypeError, "must be an integer"),
        ([True], TypeError, "must be an integer"),
        ("ab", TypeError, "not text"),
        (3, ValueError, r"must be \[positions\]"),
        ([1] * 513, ValueError, "tokens do not fit the context length of 512"),
    ],
)
def test_bad_ids(model, ids, error, cause):
    decoder = llama.Decoder(model, [1])
    for call in (model, model.logits, decoder.feed, lambda ids: llama.Decoder(model, ids)):
        with pytest.raises(error, match=cause):
            call(ids)
    assert decoder.tokens == [1]


def test_no_ids(model):
    assert model.logits([]).shape == llama.Decoder(model, [1]).feed([]).shape
    assert llama.step([]) == []
    with pytest.raises(ValueError, match="at least one token"):
        llama.Decoder(model, [])


@pytest.mark.parametrize(
    "setting",
    [{"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"top_p": 2}, {"seed": -1}],
)
def test_bad_sampling(model, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        llama.Decoder(model, [1], **setting)


@pytest.mark.parametrize(
    "change", [{"layers": 0}, {"key_heads": 3}, {"head_width": 3}, {"eps": -1}, {"rope_base": 0}]
)
def test_bad_config(change):
    with pytest.raises(ValueError, match=next(iter(change)).replace("_", ".")):
        replace(SMALL, **change)


def test_a_failed_batch_moves_no_decoder(model):
    small = llama.Llama.from_seed(SMALL, 0)
    short, full = llama.Decoder(small, [1]), llama.Decoder(small, [1] * SMALL.context)
    full.step()
    for batch, cause in (
        ([short, full], "context"),
        ([short, short], "twice"),
        ([short, llama.Decoder(model, [1])], "one model"),
    ):
        with pytest.raises(ValueError, match=cause):
            llama.step(batch)
    assert short.tokens == [1]


def test_an_interrupted_step_can_be_taken_again(model, monkeypatch):
    broken, whole = (llama.Decoder(model, [1, 5, 9], temperature=1) for _ in range(2))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Sampler, "choose", lambda *_: sys.exit())
        broken.step()
    assert [broken.step() for _ in range(4)] == [whole.step() for _ in range(4)]
    assert digest(broken.logits) == digest(whole.logits)


@pytest.mark.parametrize("logits", [[0, np.nan], [0, -np.nan], [np.inf, 0], [-np.inf, -np.inf]])
def test_no_token_comes_from_undefined_logits(logits):
    with pytest.raises(FloatingPointError):
        Sampler(0, None, 1, 0).choose(np.float32(logits), 0)


def test_each_step_takes_the_next_number_of_the_stream(model):
    decoder, sampler = llama.Decoder(model, [1], temperature=1, seed=5), Sampler(1, None, 1, 5)
    for draw in range(12):
        assert decoder.step() == sampler.choose(decoder.logits, draw)
        decoder.feed([7])


def test_the_cache_moves_only_when_it_doubles(model):
    decoder, homes = llama.Decoder(model, [1]), []
    for _ in range(130):
        decoder.step()
        homes.append(decoder._cache._layers[0])
    assert len({id(home) for home in homes}) == 4


def test_the_gradient_of_a_tied_embedding():
    model = tiny.with_random_norms(replace(SMALL, tied=True, key_heads=1), 0)

    def logits(table):
        return llama.Llama(model.config, model.parameters | {"token_embd.weight": table})([1, 4, 1])

    assert gradcheck(logits, random.normal((5, 4), seed=0)).passed


def test_parameters_are_checked(model):
    with pytest.raises(TypeError, match="float32 Tensor"):
        llama.Llama(model.config, model.parameters | {"output.weight": np.zeros(3, np.float32)})
    with pytest.raises(ValueError, match=r"output\.weight has shape"):
        llama.Llama(model.config, model.parameters | {"output.weight": Tensor([1.0])})


def test_the_fixtures_prompt_is_the_letter_a(model):
    assert model.tokenizer.encode("a") == list(tiny.PROMPT)


def test_control_tokens_are_text_unless_asked(model):
    tokenizer = model.tokenizer
    assert tokenizer.decode(tokenizer.encode(" a</s>")) == " a</s>"
    assert tokenizer.encode("a</s>a", special=True) == [*tiny.PROMPT, 2, tiny.PROMPT[1]]
    assert tokenizer.end_ids == {2}


def test_the_tokenizers_switches(model):
    plain = with_keys(model, add_bos_token=False, add_eos_token=True, add_space_prefix=False)
    assert plain.tokenizer.encode(" a") == [tiny.PROMPT[1], 2]
    types = model.metadata["tokenizer.ggml.token_type"]
    assert with_keys(model, token_type=[USER_DEFINED, *types[1:]]).tokenizer.encode("<unk>") == [
        1,
        0,
    ]


def test_a_letter_that_is_no_piece_still_joins_others(model):
    tokens, scores, types = (
        model.metadata[f"tokenizer.ggml.{key}"] for key in ("tokens", "scores", "token_type")
    )
    types = [UNUSED if text == "h" else kind for text, kind in zip(tokens, types, strict=True)]
    pieces = {t: s for t, s, kind in zip(tokens, scores, types, strict=True) if kind == NORMAL}
    wanted = merging.by_scores("the hat", pieces)
    assert {f"{SPACE}the", "<0x68>"} <= set(wanted)
    ids = with_keys(model, token_type=types).tokenizer.encode("the hat")
    assert [tokens[token] for token in ids] == ["<s>", *wanted]


def test_text_is_never_dropped(model):
    types = [UNUSED if t == BYTE else t for t in model.metadata["tokenizer.ggml.token_type"]]
    with pytest.raises(ValueError, match=r"cannot spell U\+005A"):
        with_keys(model, token_type=types).tokenizer.encode("a Z")
    with pytest.raises(ValueError, match="not valid Unicode"):
        model.tokenizer.encode("a\udcff")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "bert"}, "'bert' is not implemented"),
        ({"model": "gpt2", "pre": "new"}, "'new' is not implemented"),
        ({"model": "gpt2", "merges": ["q x"]}, "the merge 'q x'"),
        ({"model": "gpt2"}, "merges is missing"),
        ({"tokens": ["a"]}, "1 entries"),
        ({"tokens": ["\udcff"] * tiny.config().vocabulary}, "not UTF-8"),
        ({"scores": "high"}, "scores is not a list"),
        ({"scores": [np.nan] * tiny.config().vocabulary}, "scores holds NaN"),
        ({"bos_token_id": 9999}, "9999"),
        ({"eos_token_id": "</s>"}, "eos_token_id is not an int"),
    ],
)
def test_logits_outlive_an_unusable_tokenizer(model, tmp_path, keys, cause):
    llama.save(tmp_path / "m.gguf", with_keys(model, **keys))
    loaded = llama.load(tmp_path / "m.gguf")
    assert digest(loaded.logits([1, 2])) == digest(model.logits([1, 2]))
    with pytest.raises(ValueError, match=f"tokenizer is unusable: .*{cause}"):
        loaded.tokenizer.encode("a")


def test_a_damaged_header_is_loaded_or_refused_and_never_crashes(tmp_path):
    path, rng = tmp_path / "m.gguf", np.random.default_rng(0)
    write_foreign(path, llama.Llama.from_seed(SMALL, 0), {"tokenizer.ggml.tokens": list("abcde")})
    whole, refused = path.read_bytes(), 0
    for place in range(whole.rindex(b"output.weight") + 45):
        path.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        try:
            llama.load(path)
        except ValueError:
            refused += 1
    assert refused > 900


def test_an_empty_tensor_of_rope_factors_is_not_taken_for_none(tmp_path):
    empty = {"rope_freqs.weight": np.zeros(0, np.float32)}
    write_foreign(path := tmp_path / "m.gguf", llama.Llama.from_seed(SMALL, 0), empty)
    with pytest.raises(ValueError, match=r"rope_freqs\.weight is empty"):
        llama.load(path)


def test_tensors_are_read_in_pieces(model, tmp_path, monkeypatch):
    monkeypatch.setattr(gguf_file, "_ELEMENTS_AT_ONCE", 768)
    llama.save(tmp_path / "m.gguf", model)
    assert digest(llama.load(tmp_path / "m.gguf").parameters) == digest(model.parameters)


def test_a_save_during_a_load_does_not_mix_two_models(model, tmp_path, monkeypatch):
    llama.save(path := tmp_path / "m.gguf", model)
    read = gguf_file.GGUFFile.tensor

    def read_and_replace(file, name):
        values = read(file, name)
        if name == "token_embd.weight":
            llama.save(path, llama.fixture(2))
        return values

    monkeypatch.setattr(gguf_file.GGUFFile, "tensor", read_and_replace)
    assert digest(llama.load(path).parameters) == digest(model.parameters)


@pytest.mark.parametrize(
    "keys", [{"tokens": ["a", 1]}, {"token_type": [2**31]}, {"scores": [1e300]}]
)
def test_a_failed_save_leaves_the_old_file(model, tmp_path, keys):
    llama.save(path := tmp_path / "m.gguf", model)
    before = path.read_bytes()
    with pytest.raises(ValueError):
        llama.save(path, with_keys(model, **keys))
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_the_model_needs_no_extra(tmp_path):
    script = """
import sys
sys.modules["gguf"] = sys.modules["tokenizers"] = None
from samebits.reference import llama
from samebits.verify.cli import main
import samebits.verify.gates

sys.stderr = sys.stdout
open("m.gguf", "w").write("GGUF and more")
print(main(["bench", "decode", "--runs", "1"]), main(["generate", "m.gguf", "--prompt", "a"]))
"""
    output = python(script, tmp_path)
    assert "needs gguf: install the extra samebits[llm]" in output and output.endswith("0 2\n")


def test_tokenizers_of_another_api_is_refused_by_name(monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.0")
    with pytest.raises(ImportError, match=r"tokenizers below 1\.0, not 1\.0\.0"):
        with_keys(llama.fixture(0), model="gpt2", merges=[]).tokenizer.encode("a")


def test_a_loaded_model_can_be_trained_and_its_config_cannot_be_changed(model, tmp_path):
    llama.save(tmp_path / "model.gguf", model)
    loaded = llama.load(tmp_path / "model.gguf")
    assert all(tensor.requires_grad for tensor in loaded.parameters.values())
    with pytest.raises(AttributeError):
        loaded.config.width = 1


def test_a_file_may_end_with_an_array_of_empty_strings(tmp_path):
    header = struct.pack("<4sIQQQ1sIIQQ", b"GGUF", 3, 0, 1, 1, b"k", 9, 8, 1, 0)
    (path := tmp_path / "keys.gguf").write_bytes(header)
    with path.open("rb") as file:
        assert gguf_file.GGUFFile(file).keys["k"] == [""]


@pytest.mark.parametrize(
    ("logits", "top_p", "uniform", "wanted"),
    [
        ([0, 0, 0, 0], 1, 0.5, 2),  # A total that equals the threshold does not exceed it.
        ([0, 0, 0, 0], 0.5, 0.99, 1),  # One that equals top_p is enough.
        ([3e38, 3e38], 1, 0.75, 1),
        ([0, 0, 0, -16, -16, -16], 1, 1 - 2**-24, 5),  # A top_p of 1 drops no token.
    ],
)
def test_a_choice_at_the_edge_of_its_rule(monkeypatch, logits, top_p, uniform, wanted):
    monkeypatch.setattr(random, "uniform", lambda *_, **__: np.float32(uniform))
    assert Sampler(1, None, top_p, 0).choose(np.array(logits, np.float32), 0) == wanted
