"""Five pretrained models with their real weights, and inputs for them.

Each takes tensors by position and returns one tensor, so that every engine runs the same thing.
torch is imported late, since the benchmarks must configure it first.
"""

from importlib import import_module
from typing import NamedTuple


class Pretrained(NamedTuple):
    title: str
    hub: str
    # Two functions of `networks.py`.
    build: str
    draw: str
    # The short and the long input. Some models take only one size.
    sizes: tuple[int, ...]
    unit: str

    def load(self, **config):
        build = getattr(import_module("support.networks"), self.build)
        return build(self.hub, **config).eval().requires_grad_(False)

    def inputs(self, batch=1, size=None):
        import torch

        draw = getattr(import_module("support.networks"), self.draw)
        return draw(torch.Generator().manual_seed(0), batch, size or self.sizes[0])


MODELS = {
    "minilm": Pretrained(
        "MiniLM",
        "sentence-transformers/all-MiniLM-L6-v2",
        "minilm",
        "tokens",
        (16, 256),
        "tokens",
    ),
    "resnet18": Pretrained(
        "ResNet-18", "timm/resnet18.a1_in1k", "resnet", "images", (96, 224), "pixels"
    ),
    "distilgpt2": Pretrained(
        "distilgpt2", "distilbert/distilgpt2", "gpt2", "tokens", (16, 128), "tokens"
    ),
    "vit": Pretrained("ViT", "google/vit-base-patch16-224", "vit", "images", (224,), "pixels"),
    "whisper": Pretrained(
        "Whisper's encoder", "openai/whisper-tiny", "whisper", "spectrograms", (3000,), "frames"
    ),
}
