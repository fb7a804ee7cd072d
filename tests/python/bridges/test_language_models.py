"""What a language model needs of torch.compile: attention, a cache and quantized weights."""

import pytest
import torch
from torch.nn import functional

from support.backend import assert_like_eager, check, compiled
from support.quantized import NIBBLES, QuantizedLinear

CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def by_operator(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def by_hand(q, k, v):
    is_seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril()
    return (q @ k.mT * 0.2).masked_fill(~is_seen, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize("function", [by_operator, by_hand])
def test_attention_gets_an_online_softmax(function, plans):
    check(function, *torch.randn(3, 1, 2, 300, 24).unbind(), **CLOSE)
    assert any("and an online softmax" in each for each in plans), plans


def by_index(cache, row, at):
    return (cache.index_copy_(1, at, row) * 2).sum(1)


def by_slice(cache, row, at):
    cache[:, 5:6] = row
    return cache.sum(1)


def read_before_and_after(cache, row, at):
    old = cache.flip(1) * 2
    cache.index_copy_(1, at, row)
    return old + cache, old.sum()


def from_itself(cache, row, at):
    cache[:, 1:] = cache[:, :-1] + row
    return cache.amax(1)


def twice(cache, row, at):
    first = cache.index_copy_(1, at, row).sum(1)
    return first, cache.index_copy_(1, at + 1, row * 3).sum(1)


@pytest.mark.parametrize("update", [by_index, by_slice, read_before_and_after, from_itself, twice])
@pytest.mark.parametrize("is_strided", [False, True])
def test_a_cache_is_updated_as_in_eager(update, is_strided):
    cache = torch.randn(40, 3, 8).transpose(0, 1) if is_strided else torch.randn(3, 40, 8)
    check(update, cache, torch.randn(3, 1, 8), torch.tensor([7]), **CLOSE)


def test_inputs_may_come_to_overlap():
    def shift(target, source):
        return target.copy_(source * 2 + 1).sum(0)

    fast, ours = compiled(shift), torch.randn(200, 4)
    fast(torch.ones(199, 4), torch.ones(199, 4))
    theirs = ours.clone()
    got, expected = fast(ours[1:], ours[:-1]), shift(theirs[1:], theirs[:-1])
    torch.testing.assert_close((got, ours), (expected, theirs), **CLOSE)


def test_a_bad_position_is_named_as_in_eager():
    def append(cache, row, at):
        return cache.index_copy_(0, at.add_(1), row).sum(0)

    with pytest.raises((IndexError, RuntimeError), match="index 8 is out of bounds"):
        compiled(append)(torch.zeros(8, 4), torch.ones(1, 4), torch.tensor([7]))


def test_the_rest_of_a_cache_is_not_copied():
    def append(cache, row, at):
        return cache.index_copy_(0, at, row)[:2] * 2

    cache, row = torch.zeros(1 << 18, 64), torch.randn(1, 64)
    fast = compiled(append)
    fast(cache, row, torch.tensor([0]))
    triple, at = row * 3, torch.tensor([1])
    with torch.profiler.profile(profile_memory=True) as profile:
        result = fast(cache, triple, at)
    assert not [each for each in profile.events() if each.name == "aten::copy_"]
    assert max(each.cpu_memory_usage for each in profile.events()) < cache.nbytes / 8
    torch.testing.assert_close(result, torch.cat([row * 2, row * 6]))


@pytest.mark.sampled(5)
@pytest.mark.parametrize("form", ["bytes", *NIBBLES, "torch"])
@pytest.mark.parametrize("rows", [1, 21])
@pytest.mark.parametrize("freezing", [False, True])
def test_quantized_weights_are_unpacked_in_the_product(form, rows, freezing):
    layer, x = QuantizedLinear(torch.randn(80, 192), form), torch.randn(rows, 192)
    with torch.no_grad():
        report = assert_like_eager(layer, compiled(layer, freezing=freezing), x, **CLOSE)
    assert "80x192xf32" not in str(report) and "192x80xf32" not in str(report)


def test_bytes_with_a_scale_for_each_row():
    levels = torch.randint(-127, 128, (48, 64), dtype=torch.int8)
    check(torch._weight_int8pack_mm, torch.randn(3, 64), levels, torch.rand(48) / 50, **CLOSE)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::FutureWarning")
@torch.no_grad()
def test_greedy_decoding_gives_the_tokens_of_eager():
    from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    prompt = AutoTokenizer.from_pretrained(name)("A compiler is", return_tensors="pt").input_ids

    def step(tokens, cache):
        return model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    def generate(step):
        cache, config = StaticCache(model.config, 256), model.config
        cache.early_initialization(1, config.num_key_value_heads, 64, torch.float32, "cpu")
        tokens = [step(step(prompt, cache), cache)]
        with torch.compiler.set_stance("fail_on_recompile"):
            while len(tokens) < 150:
                tokens.append(step(tokens[-1], cache))
        return torch.cat(tokens).flatten().tolist()

    assert generate(compiled(step, dynamic=False, freezing=True)) == generate(step)
