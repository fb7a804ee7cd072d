"""Times llama.cpp on a Llama model of transformers. Its programs must be on the PATH."""

import json
import subprocess

import gguf

WIDTHS = {32: "F32", 8: "Q8_0", 4: "Q4_0"}


def write_gguf(model, path):
    """With no vocabulary, and rotary pairs in their own order, so it serves only for timing."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, [".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source, path, bits):
    """Every matrix gets that width, the embedding included."""
    command = ["llama-quantize", "--pure", source, path, WIDTHS[bits]]
    subprocess.run(command, check=True, capture_output=True)


def measure(path, threads, prompt, steps, repeats=2):
    """Tokens a second for the prefill and for the decode after it, each at its better setting."""

    def best(*options):
        command = ["llama-bench", "-m", path, "-t", threads, "-r", repeats, "-fa", "0,1", *options]
        text = subprocess.run([*map(str, command), "-o", "json"], check=True, capture_output=True)
        return max(max(run["samples_ts"]) for run in json.loads(text.stdout))

    return best("-p", prompt, "-n", 0), best("-p", 0, "-n", steps, "-d", prompt)
