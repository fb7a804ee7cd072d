"""Runs one kernel, and compares what it wrote with the reference."""

import json
import math
from functools import cache
from pathlib import Path

import torch

import tirbridge as tb

# As a fraction of the largest result. With TF32, float32 would be at about 3e-4.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
# The elements on each side of an argument that must keep their bytes.
_MARGIN = 64
_FILLER = 0x5A


def flash_attention(*operands, **options):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(*operands, **options)


def evaluate(text, **names):
    names["flash_attention"] = flash_attention
    return eval(text, {"torch": torch, "F": torch.nn.functional, **names})


def find_error(actual, expected):
    """The largest difference, as a fraction of the largest finite result."""
    actual, expected = actual.double(), expected.double().reshape(actual.shape)
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    if is_same.all():
        return 0.0
    difference = (actual - expected)[~is_same].abs().nan_to_num(math.inf, math.inf).max()
    # However small beside a huge mask, a difference must not round to none.
    return max(float(difference / expected.nan_to_num(0, 0, 0).abs().max()), math.ulp(0))


def _draw(parameter, is_output):
    shape, dtype = tuple(parameter["shape"]), getattr(torch, parameter["dtype"])
    if parameter["fill"]:
        return evaluate(parameter["fill"], shape=shape).to(dtype)
    if is_output:
        return torch.full(shape, math.nan if dtype.is_floating_point else 77, dtype=dtype)
    return (torch.randn(shape) if dtype.is_floating_point else torch.randint(-99, 99, shape)).to(
        dtype
    )


class Fenced:
    """A copy of a tensor with filler on both sides, `shift` elements past an aligned address."""

    def __init__(self, tensor, shift):
        self._first, self._end = (
            (_MARGIN + shift + count) * tensor.element_size() for count in (0, tensor.numel())
        )
        size = self._end + _MARGIN * tensor.element_size()
        self._bytes = torch.full((size,), _FILLER, dtype=torch.uint8, device=tensor.device)
        self.tensor = self._bytes[self._first : self._end].view(tensor.dtype).view(tensor.shape)
        self.tensor.copy_(tensor)

    def is_intact(self):
        sides = self._bytes[: self._first], self._bytes[self._end :]
        return all(bool((side == _FILLER).all()) for side in sides)


class Kit:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.index = json.loads((self.folder / "kit.json").read_text())
        self.cases = {case["name"]: case for case in self.index["cases"]}
        self._load = cache(tb.load)

    def kernel(self, name):
        case = self.cases[name]
        return self._load(self.folder / case["library"])[case["symbol"]]

    def arguments(self, name, device="cuda"):
        """New ones at each call, unless the kit stores them."""
        case = self.cases[name]
        if "stored" in case:
            return torch.load(self.folder / case["stored"], device)[0]
        with torch.device(device):
            return [_draw(each, each is case["parameters"][-1]) for each in case["parameters"]]

    def by_name(self, name, arguments):
        return {each["name"]: a for each, a in zip(self.cases[name]["parameters"], arguments)}

    def expected(self, name, arguments):
        """What the arguments must hold after the call."""
        case = self.cases[name]
        if "stored" in case:
            return torch.load(self.folder / case["stored"], arguments[0].device)[1]
        wide = self.by_name(name, [each.double() for each in arguments])
        result = evaluate(case["reference"], **wide)
        return [*(each.clone() for each in arguments[:-1]), result]

    def compare(self, name, actual, expected):
        """Returns the largest error, or raises if it is too large."""
        errors = [find_error(*pair) for pair in zip(actual, expected, strict=True)]
        stated = self.cases[name]["tolerance"]
        for at, (tensor, error) in enumerate(zip(actual, errors)):
            tolerance = TOLERANCES.get(tensor.dtype, 0) if stated is None else stated
            assert error <= tolerance, f"argument {at} is off by {error:.2g} of its largest value"
        return max(errors)

    def check(self, name, run=None, device="cuda"):
        """On aligned arguments and on others, for which most kernels have other code."""
        errors = []
        for shift in 0, 1:
            arguments = self.arguments(name, device)
            expected = self.expected(name, arguments)
            fenced = [Fenced(each, shift) for each in arguments]
            (run or self.kernel(name))(*(each.tensor for each in fenced))
            errors.append(self.compare(name, [each.tensor for each in fenced], expected))
            assert all(each.is_intact() for each in fenced), "it wrote outside an argument"
        return {"error": max(errors)}
