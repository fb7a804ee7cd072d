"""Builds the networks of `pretrained.py`, and draws their inputs."""

import re

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class OneResult(torch.nn.Module):
    def __init__(self, inner, inputs, result, **options):
        super().__init__()
        self.inner, self.inputs, self.result, self.options = inner, inputs, result, options

    def forward(self, *tensors):
        return getattr(self.inner(**dict(zip(self.inputs, tensors)), **self.options), self.result)


def minilm(hub, **config):
    inner = transformers.AutoModel.from_pretrained(hub, add_pooling_layer=False, **config)
    return OneResult(inner, ("input_ids", "attention_mask"), "last_hidden_state")


def gpt2(hub, **config):
    inner = transformers.AutoModelForCausalLM.from_pretrained(hub, **config)
    return OneResult(inner, ("input_ids", "attention_mask"), "logits", use_cache=False)


def vit(hub, **config):
    inner = transformers.AutoModelForImageClassification.from_pretrained(hub, **config)
    return OneResult(inner, ("pixel_values",), "logits")


def whisper(hub, **config):
    inner = transformers.WhisperModel.from_pretrained(hub, **config).get_encoder()
    return OneResult(inner, ("input_features",), "last_hidden_state")


# timm imports torchvision, which does not load beside the pinned torch. transformers has the same
# network under other names.
TIMM_NAMES = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"^fc": "classifier.1",
}


def resnet(hub):
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    weights = load_file(hf_hub_download(hub, "model.safetensors"))
    for theirs, ours in TIMM_NAMES.items():
        weights = {re.sub(theirs, ours, name): each for name, each in weights.items()}
    inner = transformers.ResNetForImageClassification(config)
    inner.load_state_dict(weights)
    return OneResult(inner, ("pixel_values",), "logits")


def tokens(random, batch, length):
    """The first row is full, and each later one is a token shorter."""
    mask = torch.arange(length) < (length - torch.arange(batch)).clamp(min=1)[:, None]
    return torch.randint(1000, 30000, (batch, length), generator=random) * mask, mask.long()


def images(random, batch, side):
    return (torch.randn(batch, 3, side, side, generator=random),)


def spectrograms(random, batch, frames):
    return (torch.randn(batch, 80, frames, generator=random) / 2,)
