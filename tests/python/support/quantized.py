"""Linear layers with quantized weights, as people write them in torch."""

import torch
from torch import nn
from torch.nn import functional


def _fields(packed, count):
    return (packed[..., None] >> torch.arange(0, 4 * count, 4, dtype=packed.dtype)) & 15


def _words(levels):
    return (levels.unflatten(-1, (-1, 8)).long() << torch.arange(0, 32, 4)).sum(-1).int()


# How each form packs levels from 0 to 15 of shape [rows, groups, group], and unpacks them.
NIBBLES = {
    "pairs": (
        lambda q: q[..., ::2] | q[..., 1::2] << 4,
        lambda p: torch.stack([p & 15, p >> 4], -1).flatten(-2),
    ),
    "halves": (
        lambda q: q.chunk(2, -1)[0] | q.chunk(2, -1)[1] << 4,
        lambda p: torch.cat([p & 15, p >> 4], -1),
    ),
    "words": (_words, lambda p: _fields(p, 8).flatten(-2)),
}


class QuantizedLinear(nn.Module):
    """Each group of a row has a float16 scale. `form` is "bytes", one of `NIBBLES`, or "torch"."""

    def __init__(self, weight, form, group=32):
        super().__init__()
        groups, most = weight.detach().unflatten(1, (-1, group)), 127 if form == "bytes" else 7
        scales = (groups.abs().amax(-1, keepdim=True) / most).half().clamp(min=1e-7)
        levels = (groups / scales).round().clamp(-most, most)
        self.form, self.group = form, group
        if form == "torch":
            levels = torch._convert_weight_to_int4pack_for_cpu((levels + 8).flatten(1).int(), 1)
            scales = torch.cat([scales, scales * 0], -1).transpose(0, 1).float().contiguous()
        elif form in NIBBLES:
            levels = NIBBLES[form][0]((levels + 8).to(torch.uint8))
        self.register_buffer("levels", levels.to(torch.int8) if form == "bytes" else levels)
        self.register_buffer("scales", scales)

    def forward(self, x):
        if self.form == "torch":
            operands = x.flatten(0, -2), self.levels, self.group, self.scales
            return torch._weight_int4pack_mm_for_cpu(*operands).unflatten(0, x.shape[:-1])
        levels = self.levels.float()
        if self.form in NIBBLES:
            levels = NIBBLES[self.form][1](self.levels).float() - 8
        return functional.linear(x, (levels * self.scales.float()).flatten(1))


def quantize(model, form):
    """Replace each linear layer, which must have no bias."""
    for owner in list(model.modules()):
        for name, layer in owner.named_children():
            if isinstance(layer, nn.Linear):
                setattr(owner, name, QuantizedLinear(layer.weight, form))
    return model
