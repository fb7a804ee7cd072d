"""For each builder: its arguments, a call of its kernel, and what that call must give."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import tvm

from support.running import noise
from support.tvm_kernels.attention import PAGE, ROPE_SCALE, Batch, attend, causal_mask, rotate
from support.tvm_kernels.sources import CUDA, GENERIC, LLM, original
from tirbridge import script as T

HALF = "float16"
DECODE, PAGES, PREFILL = (f"{LLM}._{name}_kernels" for name in ("decode", "page", "prefill"))
ROPE, TREE = f"{LLM}.position_embedding", f"{LLM}.tree_attn"


class Case(NamedTuple):
    module: str
    builder: str
    arguments: tuple
    call: Callable
    """From a scale of the sizes, to the arguments by name and the results by name."""
    label: str = ""

    @property
    def name(self):
        return self.builder.strip("_") + self.label

    @property
    def is_for_gpu(self):
        return CUDA in self.arguments or self.builder.startswith("gpu_")


def _attention(queries, keys, masking, rotates, scale, heads=(4, 2), width=64, **options):
    queries = [each if each == 1 else each * scale for each in queries]
    batch = Batch(queries, [each * scale for each in keys], *heads, width, HALF, **options)
    flags = {"causal": int(masking == "causal"), "rotary_mode": int(rotates)}
    return batch.named | flags, batch.expected(masking, rotates)


def _paged_attention():
    decode, prefill = ([1, 1, 1], [5, 70, 32]), ([3, 21], [40, 21])
    for end, target in ("_cpu", ()), ("", (CUDA,)):
        for window, label in (False, ""), (True, " in a window"):
            arguments = (2, 4, 64, HALF, window, {}, *target)
            call = partial(_attention, *decode, None, not window, window=window)
            yield Case(DECODE, f"_attention_decode{end}", arguments, call, label)
            call = partial(
                _attention, *prefill, None if window else "causal", not window, window=window
            )
            yield Case(PREFILL, f"_attention_prefill{end}", arguments, call, label)
        call = partial(_attention, *prefill, "causal", True)
        yield Case(
            PREFILL, f"_attention_prefill_ragged{end}", (2, 4, 64, 64, HALF, {}, *target), call
        )
        arguments = (2, 4, 64, HALF, {}, *target)
        call = partial(_attention, [9, 20], [9, 20], "tree", False)
        yield Case(TREE, f"tree_attn{end}", arguments, call)
        call = partial(_attention, *prefill, "tree", False)
        yield Case(TREE, f"tree_attn_with_paged_kv_cache{end}", arguments, call)
    call = partial(_attention, *decode, None, False, heads=(8, 8), width=128)
    yield Case(
        DECODE, "_attention_decode", (8, 8, 128, HALF, False, {}, CUDA), call, " with no groups"
    )
    call = partial(_attention, *prefill, "causal", False, heads=(4, 1), width=96, latent=64)
    yield Case(PREFILL, "_attention_prefill_mla", (4, 64, 32, HALF, False, CUDA), call)


def _sequences(is_causal, valid, scale):
    q, k, v = (noise(2, 19, heads, 64, dtype=HALF, seed=at) for at, heads in enumerate((4, 2, 2)))
    output, lse = np.full(q.shape, np.nan), np.full(q.shape[:3], np.nan)
    for at, count in enumerate(valid):
        mask = causal_mask(count, count) if is_causal else np.ones((count, count), bool)
        own = (each[at, :count] for each in (q, k, v))
        output[at, :count], lse[at, :count] = attend(*own, mask, 0.125)
    named = {"q": q, "k": k, "v": v, "valid_lens": np.int32(valid)}
    named |= {"output": q * 0, "lse": q[..., 0].copy()}
    return named, {"output": output, "lse": lse}


def _merge(scale):
    v, other = (noise(5 * scale, 4, 64, dtype=HALF, seed=seed) for seed in (0, 1))
    s, t = (noise(5 * scale, 4, seed=seed) for seed in (0, 1))
    total = np.logaddexp2(s, t)
    merged = v * np.exp2(s - total)[..., None] + other * np.exp2(t - total)[..., None]
    return {"V": v, "S": s, "V_other": other, "S_other": t}, {"V": merged, "S": total}


def _moving(operation, is_latent, scale):
    """The kernels that copy slots of the cache."""
    count, rng = 20 * scale, np.random.default_rng(0)
    shape = (PAGE, 64) if is_latent else (2, 2, PAGE, 64)
    pages = noise(4 * scale, *shape, dtype=HALF)
    slots = np.moveaxis(pages, -2, 1).reshape(-1, *shape[:-2], 64).copy()
    places = rng.permutation(len(slots)).astype("int32")
    named, results = {"pages": pages, "position_map": places[:count].copy(), "layer_id": 1}, {}
    if operation == "append":
        new = noise(count, *slots.shape[1:], dtype=HALF, seed=1)
        named |= (
            {"kv_data": new}
            if is_latent
            else {"k_data": new[:, 0].copy(), "v_data": new[:, 1].copy()}
        )
        slots[places[1:count]], named["position_map"][0] = new[1:], -1
    elif operation == "get":
        layers = np.stack([slots[places[:count]] * 0, slots[places[:count]]])
        results = {"compressed_kv_with_k_pe_data": layers}
        results = results if is_latent else {"k_data": layers[:, :, 0], "v_data": layers[:, :, 1]}
        named |= {name: np.zeros(each.shape, HALF) for name, each in results.items()}
    elif operation == "page":
        named |= {"src_page_id": 3, "tgt_page_id": 1, "copy_length": 11}
        slots[PAGE : PAGE + 11] = slots[3 * PAGE : 3 * PAGE + 11]
    else:
        moves = places[: 2 * count].reshape(2, count)
        named |= {"copy_length_indptr": np.int32([0, 3, 3, count]), "batch_size": 3}
        named["copy_src_dst_pos"], slots[moves[1]] = moves, slots[moves[0]]
    return named, results | {
        "pages": np.moveaxis(slots.reshape(len(pages), PAGE, *slots.shape[1:]), 1, -2)
    }


def _cache_moves():
    for builder, arguments, operation in [
        ("_kv_cache_transpose_append", (2, 64, HALF), "append"),
        ("_kv_cache_transpose_append_mla", (64, HALF), "append"),
        ("_kv_cache_debug_get_kv", (2, 2, 64, HALF), "get"),
        ("_kv_cache_debug_get_kv_mla", (2, 64, HALF), "get"),
        ("_copy_single_page", (2, PAGE, 64, HALF, CUDA), "page"),
        ("_copy_single_page_mla", (PAGE, 64, HALF, CUDA), "page"),
        ("_copy_single_page_cpu", (2, PAGE, 64, HALF), "page"),
        ("_compact_kv_copy", (2, 64, HALF, CUDA), "compact"),
        ("_compact_kv_copy_cpu", (2, 64, HALF), "compact"),
    ]:
        yield Case(PAGES, builder, arguments, partial(_moving, operation, "mla" in builder))


def build_with_tvm(function):
    return tvm.compile(function.with_attr("global_symbol", "main"), _host())


def _host():
    return {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}


def _rope(builder, arguments, scale):
    """TVM's own build is the reference, where TVM can read the kernel."""
    count = 9 * scale
    named = {
        "qkv": noise(count, 8, 64, dtype=HALF),
        "position_map": np.arange(count, dtype="int32") * 3,
    }
    named |= {name: np.zeros((count, heads, 64), HALF) for name, heads in zip("qkv", (4, 2, 2))}
    if arguments[-1].get("rope_type") == "longrope":
        factors, stretch = abs(noise(64)) + 1, math.sqrt(1 + math.log(8) / math.log(64))
        divisors = np.tile(factors[:32] if count > 64 else factors[32:], 2)
        turned = rotate(named["qkv"], named["position_map"] / ROPE_SCALE, divisors) * stretch
        return named | {"ext_factors": factors}, {"q": turned[:, :4], "k": turned[:, 4:6]}
    named["apply_rope"] = 1
    given = [v if isinstance(v, int) else tvm.runtime.tensor(v) for v in named.values()]
    build_with_tvm(original(ROPE, builder, *arguments))(*given)
    return named, {name: each.numpy() for name, each in zip("qkv", given[2:])}


def _ropes():
    common = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "beta_slow": 1}
    common |= {"original_max_position_embeddings": 64, "max_position_embeddings": 512}
    common |= {"beta_fast": 32, "inv_theta_log_scale": 1 / (2 * math.log(1e4))}
    kinds = [("llama", each) for each in ("", "gptj", "llama3", "longrope", "yarn")]
    for family, kind in *kinds, ("llama4", "llama4"):
        builder = f"{family}_rope_with_position_map"
        arguments = (1e4, 1.0, 64, 4, 2, HALF, common | {"rope_type": kind} if kind else {})
        yield Case(
            ROPE, builder, arguments, partial(_rope, builder, arguments), f" {kind}".rstrip()
        )


def _cumulative_sum(shape, scale):
    x = (noise(*shape) * 50).astype("int32")
    return {"A": x, "Out": x * 0}, {"Out": x.cumsum(1)}


def _sample(is_cumulative, scale):
    rng = np.random.default_rng(0)
    weights = rng.random((3, 1500 * scale)) ** 4
    sums = (weights / weights.sum(1, keepdims=True)).cumsum(1)
    rows = rng.integers(3, size=(5, 1))
    # Halfway through likely tokens, so that rounding cannot matter.
    tokens = np.argsort(weights)[rows, -rng.integers(1, 200, (5, 1))]
    draws = np.float32(
        sums[rows, tokens] - (weights / weights.sum(1, keepdims=True))[rows, tokens] / 2
    )
    named = {"prob": np.float32(sums if is_cumulative else np.diff(sums, prepend=0))}
    named |= dict.fromkeys(("uniform_samples", "usample"), draws)
    named |= dict.fromkeys(("row_indices", "sample_indices"), rows)
    name = "output_index" if is_cumulative else "token_ids"
    return named | {name: rows * 0}, {name: tokens}


CASES = [
    *_paged_attention(),
    Case(
        PREFILL,
        "_attention_sequence_prefill",
        (2, 4, 64, HALF, CUDA, 1, 0.125),
        partial(_sequences, True, [19, 19]),
    ),
    Case(
        PREFILL,
        "_attention_sequence_prefill_with_mask",
        (2, 4, 64, HALF, CUDA, 0.125),
        partial(_sequences, False, [7, 19]),
    ),
    Case(DECODE, "_merge_state_inplace_cpu", (HALF,), _merge),
    Case(DECODE, "_merge_state_inplace", (4, 64, HALF, CUDA, "merge"), _merge),
    *_cache_moves(),
    *_ropes(),
    Case(f"{GENERIC}.cumsum", "gpu_2d_continuous_cumsum", (), partial(_cumulative_sum, (2, 1300))),
    Case(f"{GENERIC}.cumsum", "gpu_3d_axis_1_cumsum", (), partial(_cumulative_sum, (2, 37, 70))),
    Case(f"{GENERIC}.sampling", "gpu_multinomial_from_uniform", (), partial(_sample, False)),
    Case(f"{GENERIC}.sampling", "generic_get_sample_index", (), partial(_sample, True)),
]
READ_BY_TVM = [case for case in CASES if "longrope" not in case.label]
"""TVM's own parser refuses the other."""
WITH_STRAY_READS = "_attention_prefill_cpu", "tree_attn_with_paged_kv_cache_cpu"
"""They index a buffer of one element by a loop's variable."""


def without_stray_reads(case, function):
    if case.builder not in WITH_STRAY_READS:
        return function
    return T.from_source(re.sub(r"scale_O\[d_idx\w*\]", "scale_O[0]", function.script()))


def check_results(named, results):
    for name, expected in results.items():
        is_defined = ~np.isnan(expected)
        got = named[name][is_defined]
        np.testing.assert_allclose(
            got, expected[is_defined], rtol=4e-3 * (got.dtype.kind == "f"), atol=4e-3, err_msg=name
        )
