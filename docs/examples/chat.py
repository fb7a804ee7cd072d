"""Streams an answer from SmolLM2 through torch.compile. The question is the first argument."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache, TextStreamer

NAME, CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", 1024

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
config, cache = model.config, StaticCache(model.config, CONTEXT)
cache.early_initialization(1, config.num_key_value_heads, config.head_dim, torch.float32, "cpu")


@torch.compile(backend="tirbridge", options={"freezing": True}, dynamic=False)
def next_token(tokens: torch.Tensor) -> torch.Tensor:
    return model(tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)


question = sys.argv[1] if sys.argv[1:] else "What is the capital of France?"
tokens = tokenizer.apply_chat_template(
    [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
).input_ids
streamer = TextStreamer(tokenizer, skip_special_tokens=True)
with torch.no_grad():
    for _ in range(CONTEXT - tokens.shape[1]):
        tokens = next_token(tokens)
        streamer.put(tokens)
        if tokens.item() == tokenizer.eos_token_id:
            break
streamer.end()
