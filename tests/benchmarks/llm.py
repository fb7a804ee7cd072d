"""Tokens a second of SmolLM2-135M through torch.compile, against llama.cpp at the same width.

llama.cpp's programs must be on the PATH. The exit status is 1 on a miss.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import machine

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, STEPS, CACHE = 512, 128, 1024
FORMS = {32: None, 8: "bytes", 4: "pairs"}
LEAST_SPEEDS = {"prefill": 1.1, "decode": 1.0}


def load():
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()


def measure_bandwidth():
    """The bytes a second of the fastest plain sum of an array that no cache holds."""
    import torch

    from timing import clock

    array = torch.ones(1 << 27)
    ways = array.sum, lambda: array.view(-1, 1 << 14) @ array[: 1 << 14]
    return array.nbytes / min(clock(way) for way in ways * 3)


def count_bytes(model):
    """Those that a step of the decode reads, on average."""
    tensors = dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers())
    weights = sum(each.nbytes for name, each in tensors.items() if "embed_tokens" not in name)
    config = model.config
    row = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * 4
    return weights + row * (PROMPT + STEPS // 2)


def prepare(model):
    """A function that gives the tokens a second of a prefill, and of a decode after it."""
    import torch
    from transformers import StaticCache

    config, cache = model.config, StaticCache(model.config, CACHE)
    cache.early_initialization(1, config.num_key_value_heads, config.head_dim, torch.float32, "cpu")
    prompt = torch.randint(config.vocab_size, (1, PROMPT), generator=torch.manual_seed(0))

    @torch.compile(backend="tirbridge", options={"freezing": True}, dynamic=False)
    def step(tokens):
        return model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    @torch.no_grad()
    def run():
        cache.reset()
        start = time.perf_counter()
        token, middle = step(prompt), time.perf_counter()
        for _ in range(STEPS):
            token = step(token)
        return PROMPT / (middle - start), STEPS / (time.perf_counter() - middle)

    torch.compiler.reset()
    run()
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, nargs="+", default=list(FORMS), choices=FORMS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=2, help="each side keeps its best")
    options = parser.parse_args()
    machine.configure()
    sys.path += [str(Path(__file__).parents[1] / "python")]
    warnings.simplefilter("ignore", FutureWarning)
    import torch

    import llama_cpp
    from support.quantized import quantize

    misses = 0
    with tempfile.TemporaryDirectory() as folder:
        llama_cpp.write_gguf(load(), source := f"{folder}/source.gguf")
        for bits in options.bits:
            model, path = load(), f"{folder}/quantized.gguf" if FORMS[bits] else source
            if FORMS[bits]:
                quantize(model, FORMS[bits])
                llama_cpp.quantize(source, path, bits)
            for threads in options.threads:
                torch.set_num_threads(threads)
                bandwidth, run = measure_bandwidth(), prepare(model)
                ours = [max(each) for each in zip(*(run() for _ in range(options.rounds)))]
                theirs = llama_cpp.measure(path, threads, PROMPT, STEPS, options.rounds)
                line = f"{bits:2} bits, {threads} threads:"
                for (phase, least), own, peer in zip(LEAST_SPEEDS.items(), ours, theirs):
                    misses += (is_missed := own < least * peer)
                    line += f"  {phase} {own:6.1f}/s, {own / peer:5.2f}x{' MISSED' * is_missed}"
                share = ours[1] * count_bytes(model) / bandwidth
                print(f"{line}, {share:.0%} of {bandwidth / 1e9:.1f} GB/s", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
