"""TVM's operator library, on tiny shapes.

Each entry takes `x`, which makes an input and its data, and gives the operator's outputs.
"""

import numpy as np
import tvm
from tvm import te, tirx, topi
from tvm.topi import image, nn, vision

import tirbridge as tb


class Inputs:
    def __init__(self):
        self.tensors, self.arrays = [], []
        self._rng = np.random.default_rng(0)

    def __call__(self, *shape, dtype="float32", within=(-2, 2)):
        """A size that is a string is symbolic, and is 5 in the data."""
        sizes = [5 if isinstance(size, str) else size for size in shape]
        if dtype == "bool":
            array = self._rng.random(sizes) < 0.6
        elif "int" in dtype:
            array = self._rng.integers(*within, sizes, dtype)
        else:
            array = self._rng.uniform(*within, sizes)
        return self.given(array, dtype, [SIZE if isinstance(n, str) else n for n in shape])

    def given(self, data, dtype="int32", shape=None):
        self.arrays.append(np.asarray(data, dtype))
        shape = self.arrays[-1].shape if shape is None else shape
        self.tensors.append(te.placeholder(shape, dtype, f"x{len(self.tensors)}"))
        return self.tensors[-1]

    def below(self, limit, *shape, dtype="int32"):
        return self(*shape, dtype=dtype, within=(0, limit))

    def positive(self, *shape, dtype="float32"):
        return self(*shape, dtype=dtype, within=(1, 7))

    def whole(self, *shape, dtype="int32"):
        """Any value of the type."""
        limits = np.iinfo(dtype)
        return self(*shape, dtype=dtype, within=(limits.min, limits.max))


SIZE = te.var("n", "int64")
F32 = "float32"
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.5, 2.5, -0.5, -2.5]
DIVISORS = [3, -3, 2, -5, 1, 7]
BOXES = [[[0, 0.9, 0, 0, 2, 2], [0, 0.8, 0, 0, 2, 3], [1, 0.3, 4, 4, 6, 6], [-1, 0.1, 1, 1, 2, 2]]]
REGIONS = [[0, 0.5, 0.5, 3.5, 4], [0, 1, 0, 4, 2.5]]


def _element_wise():
    for name in (
        *("abs", "asinh", "atan", "ceil", "cos", "cosh", "erf", "exp", "fast_erf", "fast_exp"),
        *("fast_tanh", "floor", "identity", "negative", "sigmoid", "sign", "sin", "sinh", "tan"),
        *("tanh", "trunc"),
    ):
        yield name, lambda x, name=name: getattr(topi, name)(x(2, 5))
    for name in ("acos", "asin", "atanh"):
        yield name, lambda x, name=name: getattr(topi, name)(x(2, 5, within=(-0.9, 0.9)))
    for name in ("acosh", "log", "log10", "log2", "rsqrt", "sqrt"):
        yield name, lambda x, name=name: getattr(topi, name)(x.positive(2, 5))
    for name in ("isfinite", "isinf", "isnan", "round"):
        yield name, lambda x, name=name: getattr(topi, name)(x.given(SPECIAL, F32))
    for name in (
        *("add", "atan2", "divide", "floor_divide", "floor_mod", "log_add_exp", "maximum"),
        *("minimum", "mod", "multiply", "subtract"),
    ):
        yield name, lambda x, name=name: getattr(topi, name)(x(2, 1, 3), x(4, 1))
    for name in ("equal", "greater", "greater_equal", "less", "less_equal", "not_equal"):
        yield name, lambda x, name=name: getattr(topi, name)(x.below(4, 3, 4), x.below(4, 4))
    for name in ("and", "or", "xor"):
        logical, bitwise = getattr(topi, f"logical_{name}"), getattr(topi, f"bitwise_{name}")
        yield f"logical_{name}", lambda x, f=logical: f(x(3, 4, dtype="bool"), x(4, dtype="bool"))
        yield f"bitwise_{name}", lambda x, f=bitwise: f(x.whole(3, 4), x.whole(4))
    for dtype in ("int8", "int32", "int64", "uint8", "uint32", "uint64"):
        yield f"arithmetic_{dtype}", lambda x, dtype=dtype: _integer_arithmetic(x, dtype)
    for dtype in ("bool", "int8", "uint8", "int64", "uint32", "float16", "float32", "float64"):
        yield f"cast_{dtype}", lambda x, dtype=dtype: _casts(x, dtype)


def _integer_arithmetic(x, dtype):
    a, shift = x.whole(4, 6, dtype=dtype), x.below(8, 6, dtype=dtype)
    b = x.given(np.abs(DIVISORS) if dtype[0] == "u" else DIVISORS, dtype)
    pairs = (topi.divide, topi.mod, topi.floor_divide, topi.floor_mod, topi.maximum, topi.less)
    wraps = [topi.multiply(a, a), topi.add(a, a)] if dtype not in ("int32", "int64") else []
    shifts = [topi.left_shift(a, shift), topi.right_shift(a, shift)]
    return [*(f(a, b) for f in pairs), *wraps, *shifts, topi.bitwise_not(a), topi.abs(b + b)]


def _casts(x, dtype):
    is_integer = "int" in dtype
    source = x.whole(12, dtype=dtype) if is_integer else x(12, dtype=dtype, within=(0, 100))
    others = ("bool", "int8", "uint16", "int32", "uint64", "float32", "float64")
    return [topi.cast(source, other) for other in others if other != dtype]


def _reductions():
    for name in ("sum", "prod", "max", "min", "argmax", "argmin"):
        reduce = getattr(topi, name)
        yield name, lambda x, f=reduce: f(x(2, 3, 4), axis=1)
        yield f"{name}_int", lambda x, f=reduce: f(x.positive(3, "n", dtype="int32"), 1, True)
    for name in ("all", "any"):
        yield name, lambda x, name=name: getattr(topi, name)(x(6, 2, dtype="bool"), axis=1)


def _resizing():
    for method in ("nearest_neighbor", "linear", "cubic"):
        modes = ("half_pixel", "align_corners", "asymmetric")
        for mode in modes[:1] if method == "cubic" else modes:

            def resize(x, method=method, mode=mode):
                return image.resize2d(x(1, 1, 3, 4), [0.0] * 4, (5, 3), "NCHW", method, mode)

            yield f"resize2d_{method}_{mode}", resize
    for method, padding in (
        ("bilinear", "zeros"),
        ("nearest", "border"),
    ):

        def sample(x, method=method, padding=padding):
            return image.grid_sample(x(1, 2, 4, 4), x(1, 2, 3, 3), method, "NCHW", padding)

        yield f"grid_sample_{method}_{padding}", sample


def _scatters():
    for mode in ("update", "add", "mul", "min", "max"):

        def elements(x, mode=mode):
            return topi.scatter_elements(x(4, 3), x.below(4, 2, 3), x(2, 3), 0, mode)

        def nd(x, mode=mode):
            return topi.scatter_nd(x(4, 3), x.given([[2, 0, 2]]), x(3, 3), mode)

        yield f"scatter_elements_{mode}", elements
        yield f"scatter_nd_{mode}", nd


def _image(x, **options):
    return x(1, 2, 5, 5, **options)


OPERATORS = {
    **dict(_element_wise()),
    **dict(_reductions()),
    **dict(_resizing()),
    **dict(_scatters()),
    # More that is element-wise.
    "power": lambda x: topi.power(x.positive(2, 3), x(3)),
    "clip": lambda x: topi.clip(x(2, "n"), -0.5, 1),
    "logical_not": lambda x: topi.logical_not(x(7, dtype="bool")),
    "elemwise_sum": lambda x: topi.elemwise_sum([x(2, 3), x(2, 3), x(2, 3)]),
    "reinterpret": lambda x: topi.reinterpret(x(5), "uint32"),
    "where": lambda x: topi.where(x(2, 3, dtype="bool"), x(2, 3), x(3)),
    "exp_float16": lambda x: topi.exp(x(9, dtype="float16")),
    "erf_float64": lambda x: topi.erf(x(9, dtype="float64")),
    "fast_erf_float16": lambda x: topi.fast_erf(x(9, dtype="float16")),
    "fixed_point_multiply": lambda x: [
        topi.fixed_point_multiply(a, multiplier, shift)
        for a in [x(9, dtype="int32", within=(-9999, 9999))]
        for multiplier, shift in ((1395864320, -3), (1395864320, 2), (1 << 30, -2), (1 << 30, 3))
    ],
    "fixed_point_multiply_per_axis": lambda x: topi.fixed_point_multiply_per_axis(
        x(2, 3, dtype="int32", within=(-9999, 9999)),
        *(x.below(2**31, 3), x.below(3, 3), x.below(4, 3), 1, 1, [1]),
    ),
    "relu": lambda x: nn.relu(x(2, 3)),
    "leaky_relu": lambda x: nn.leaky_relu(x(2, 3), 0.1),
    "prelu": lambda x: nn.prelu(_image(x), x(2)),
    "softplus": lambda x: nn.softplus(x(2, 3), 2.0, 1.0),
    "scale_shift_nchw": lambda x: nn.scale_shift_nchw(_image(x), x(2), x(2)),
    "scale_shift_nhwc": lambda x: nn.scale_shift_nhwc(_image(x), x(5), x(5)),
    "scale_shift_nchwc": lambda x: nn.scale_shift_nchwc(x(1, 2, 2, 2, 3), x(2, 3), x(2, 3)),
    # Made from nothing.
    "arange": lambda x: topi.arange(1, 9, 2),
    "eye": lambda x: topi.eye(3, 4, 1),
    "full": lambda x: topi.full((2, 3), "int8", -7),
    "full_like": lambda x: topi.full_like(x("n", 3), 1.5),
    "const_vector": lambda x: topi.const_vector(np.array([3, 1, 4, 1], "int32")),
    "hamming_window": lambda x: topi.hamming_window(8, True, 0.54, 0.46, F32),
    "shape": lambda x: topi.shape(x("n", 3)),
    "tensor_size": lambda x: topi.tensor_size(x("n", 3)),
    # Rearranging.
    "broadcast_to": lambda x: topi.broadcast_to(x(3, 1), (2, 3, 4)),
    "collapse_sum": lambda x: topi.collapse_sum(x(2, 3, 4), (3, 1)),
    "concatenate": lambda x: topi.concatenate([x(2, 3), x(2, 1), x(2, "n")], 1),
    "dyn_tile": lambda x: topi.dyn_tile(x(2, 3), (4, 6), 2),
    "expand_dims": lambda x: topi.expand_dims(x(2, 3), 1, 2),
    "expand_like": lambda x: topi.expand_like(x(2, 3), x(2, 4, 3), [1]),
    "flip": lambda x: topi.flip(x("n", 3)),
    "layout_transform": lambda x: topi.layout_transform(x(1, 4, 2, 3), "NCHW", "NCHW2c"),
    "matrix_set_diag": lambda x: topi.matrix_set_diag(x(2, 3, 4), x(2, 2, 3), (0, 1)),
    "meshgrid": lambda x: topi.meshgrid([x(2), x(3)], "xy"),
    "repeat": lambda x: topi.repeat(x(2, 3), 2, 1),
    "reshape": lambda x: topi.reshape(x(2, 3, 4), (4, 6)),
    "reshape_symbolic": lambda x: topi.reshape(x("n", 6), (2, SIZE * 3)),
    "reverse_sequence": lambda x: topi.reverse_sequence(x(3, 4), x.given([1, 4, 3])),
    "sequence_mask": lambda x: topi.sequence_mask(x(4, 3, 2), x.below(5, 3), -1),
    "sliding_window": lambda x: topi.sliding_window(x(2, 5, 5), 1, [2, 3], [1, 2]),
    "split": lambda x: topi.split(x(2, 6), [1, 4], 1),
    "squeeze": lambda x: topi.squeeze(x(1, 3, 1)),
    "stack": lambda x: topi.stack([x(2, 3), x(2, 3)], 1),
    "strided_slice": lambda x: topi.strided_slice(x(4, 6), [1, 5], [4, 0], [2, -2]),
    "dynamic_strided_slice": lambda x: topi.dynamic_strided_slice(
        x(4, 6), *(x.given(each, "int64") for each in ([1, 0], [4, 6], [2, 2])), (2, 3)
    ),
    "strided_set": lambda x: topi.strided_set(
        x(4, 6), x(2, 3), x.given([1, 0]), x.given([4, 6]), x.given([2, 2])
    ),
    "slice_scatter": lambda x: topi.slice_scatter(x(3, 6), x(3, 3), 1, 6, 2, 1),
    "tile": lambda x: topi.tile(x(2, 3), (2, 1, 2)),
    "transpose": lambda x: topi.transpose(x(2, "n", 4), (2, 0, 1)),
    "trilu": lambda x: topi.trilu(x(3, 4), tirx.const(1, "int32"), True),
    "flatten": lambda x: nn.flatten(_image(x)),
    "depth_to_space": lambda x: nn.depth_to_space(x(1, 8, 2, 2), 2),
    "space_to_depth": lambda x: nn.space_to_depth(x(1, 2, 4, 4), 2),
    "space_to_batch_nd": lambda x: nn.space_to_batch_nd(x(1, 3, 4, 1), [2, 2], [1, 0], [0, 0]),
    "dilate": lambda x: nn.dilate(x(3, 3), [2, 3]),
    "fifo_buffer": lambda x: nn.fifo_buffer(x(2, 3), x(5, 3), 0),
    "unpack_NCHWc_to_nchw": lambda x: nn.unpack_NCHWc_to_nchw(x(1, 2, 2, 2, 3), F32),
    "pad": lambda x: nn.pad(x("n", 3), [1, 2], [0, 1], 7.0),
    "mirror_pad": lambda x: nn.mirror_pad(x(3, 4), [1, 2], [2, 1]),
    "reflect_pad": lambda x: nn.reflect_pad(x(3, 4), [1, 2], [2, 1]),
    "replicate_pad": lambda x: nn.replicate_pad(x(3, 4), [1, 2], [2, 1]),
    "circular_pad": lambda x: nn.circular_pad(x(3, 4), [1, 2], [2, 1]),
    # Indexed by data.
    "adv_index": lambda x: topi.adv_index(x(4, 3, 2), [x.below(4, 5), x.below(3, 5)]),
    "index_tensor": lambda x: topi.index_tensor(x(4, 3), [x.below(4, 2, 2, dtype="int64")]),
    "index_put": lambda x: topi.index_put(x(4, 3), [x.given([0, 2]), x.given([1, -1])], x(2), True),
    "gather": lambda x: topi.gather(x(3, 4), 1, x.below(4, 3, 2)),
    "gather_nd": lambda x: topi.gather_nd(x(3, 4, 2), x.below(3, 2, 5, dtype="int64")),
    "take": lambda x: topi.take(x(4, 3), x.below(4, 2, 2, dtype="uint8"), 0),
    "take_wrap": lambda x: topi.take(x(4, 3), x(9, dtype="int32", within=(-30, 30)), mode="wrap"),
    "take_clip": lambda x: topi.take(x(4, 3), x(9, dtype="int64", within=(-9, 9)), 1, mode="clip"),
    "take_nan": lambda x: topi.take(x(4, 3), x(9, dtype="int32", within=(-5, 5)), 0, mode="nan"),
    "one_hot": lambda x: topi.one_hot(x.below(4, 5), tirx.const(1.0), tirx.const(0.0), 4, -1, F32),
    "unravel_index": lambda x: topi.unravel_index(x.below(12, 5), x.given([3, 4])),
    "sparse_to_dense": lambda x: topi.sparse_to_dense(x.given([[0, 1], [2, 2]]), (3, 3), x(2), 0.0),
    "searchsorted": lambda x: topi.searchsorted(x.given(np.linspace(-2, 2, 7), F32), x(2, 3)),
    "nll_loss": lambda x: nn.nll_loss(x(4, 3), x.below(3, 4), x.positive(3), "mean", 1),
    # Scans and signals.
    "cumsum": lambda x: topi.cumsum(x(3, "n"), 1),
    "cumsum_exclusive": lambda x: topi.cumsum(x(3, 4, dtype="bool"), None, "int32", True),
    "cumprod": lambda x: topi.cumprod(x(3, 4, dtype="float64"), 0),
    "scanop": lambda x: topi.scanop(x(2, 3, 4), tirx.max, -9, "cummax", 1),
    "dft": lambda x: topi.dft(x(2, 4), x(2, 4), tirx.const(False)),
    "stft": lambda x: topi.stft(x(1, 8), 4, 2, 4, x(4), True, True, (1, 3, 3, 2)),
    # Products.
    "matmul": lambda x: topi.matmul(x(3, "n"), x(4, "n"), transp_b=True),
    "einsum": lambda x: topi.einsum("bij,bjk->bki", x(2, 3, 4), x(2, 4, 2)),
    "einsum_trace": lambda x: topi.einsum("ii", x(4, 4)),
    "tensordot": lambda x: topi.tensordot(x(2, 3, 4), x(3, 4, 2), 2),
    "nn_matmul": lambda x: nn.matmul(x(3, 2), x(3, 4), x(4), transpose_a=True),
    "dense": lambda x: nn.dense(x("n", 4), x(3, 4), x(3)),
    "dense_float16": lambda x: nn.dense(x(2, 4, dtype="float16"), x(3, 4, dtype="float16")),
    "dense_int8": lambda x: nn.dense(
        x.whole(2, 4, dtype="uint8"), x.whole(3, 4, dtype="int8"), out_dtype="int32"
    ),
    "batch_matmul": lambda x: nn.batch_matmul(x(2, 3, 4), x(1, 5, 4)),
    "binary_dense": lambda x: nn.binary_dense(*(nn.binarize_pack(x(n, 32)) for n in (2, 3))),
    "bitpack": lambda x: nn.bitpack(x.below(4, 2, 16), 2, 1, 2, "uint8"),
    "bitserial_dense": lambda x: nn.bitserial_dense(
        x.below(4, 2, 32, dtype="uint32"), x.below(2, 3, 32, dtype="uint32"), 2, 1
    ),
    # Convolutions.
    "conv": lambda x: nn.conv(x(1, 4, 5), x(2, 2, 3), 1, 1, 1, 2, "NCW"),
    "conv1d": lambda x: nn.conv1d(x("n", 2, 7), x(3, 2, 3), 2, "SAME"),
    "conv1d_ncw": lambda x: nn.conv1d_ncw(x(1, 2, 7), x(3, 2, 3), 1, 1, 2),
    "conv1d_nwc": lambda x: nn.conv1d_nwc(x(1, 7, 2), x(3, 2, 3)),
    "group_conv1d_ncw": lambda x: nn.group_conv1d_ncw(x(1, 4, 5), x(2, 2, 3), groups=2),
    "group_conv1d_nwc": lambda x: nn.group_conv1d_nwc(x(1, 5, 4), x(3, 2, 2), groups=2),
    "conv1d_transpose_ncw": lambda x: nn.conv1d_transpose_ncw(x(1, 2, 4), x(2, 3, 3), 2, 1, F32, 1),
    "group_conv1d_transpose_ncw": lambda x: nn.group_conv1d_transpose_ncw(
        x(1, 4, 4), x(4, 1, 3), 2, 1, F32, 0, 2
    ),
    "conv2d": lambda x: nn.conv2d(_image(x), x(3, 2, 3, 3), 2, 1, 1),
    "conv2d_nchw": lambda x: nn.conv2d_nchw(_image(x), x(3, 2, 2, 2), 1, (0, 1, 1, 2), 2),
    "conv2d_nhwc": lambda x: nn.conv2d_nhwc(x(1, 5, 5, 2), x(3, 3, 2, 3), 1, "SAME", 1),
    "conv2d_hwcn": lambda x: nn.conv2d_hwcn(x(5, 5, 2, 1), x(3, 3, 2, 3), 1, 1, 1),
    "conv2d_NCHWc": lambda x: nn.conv2d_NCHWc(
        x(1, 2, 4, 4, 2), x(1, 2, 3, 3, 2, 2), 1, 1, 1, "NCHW2c", "NCHW2c"
    ),
    "conv2d_NCHWc_OIHWo": lambda x: nn.conv2d_NCHWc_OIHWo(
        x(1, 1, 4, 4, 2), x(1, 2, 3, 3, 2), 1, 1, 1, "NCHW2c", "NCHW2c"
    ),
    "conv2d_NCHWc_int8": lambda x: nn.conv2d_NCHWc_int8(
        x.whole(1, 1, 3, 3, 4, dtype="uint8"),
        x.whole(1, 1, 2, 2, 1, 2, 4, dtype="int8"),
        *(1, 1, 1, "NCHW4c", "NCHW2c"),
    ),
    "group_conv2d_nchw": lambda x: nn.group_conv2d_nchw(x(1, 4, 4, 4), x(2, 2, 3, 3), 1, 1, 1, 2),
    "group_conv2d_nhwc": lambda x: nn.group_conv2d_nhwc(x(1, 4, 4, 4), x(3, 3, 2, 2), 1, 1, 1, 2),
    "conv2d_transpose_nchw": lambda x: nn.conv2d_transpose_nchw(
        x(1, 2, 3, 3), x(2, 2, 3, 3), (2, 2), 1, F32, (1, 1)
    ),
    "group_conv2d_transpose_nchw": lambda x: nn.group_conv2d_transpose_nchw(
        x(1, 4, 3, 3), x(4, 1, 2, 2), (2, 1), 0, F32, (0, 0), 2
    ),
    "conv2d_winograd_nhwc": lambda x: nn.conv2d_winograd_nhwc(
        x(1, 4, 4, 2), x(3, 3, 2, 2), 1, 1, 1, F32
    ),
    "conv2d_winograd_nchw": lambda x: nn.conv2d_winograd_nchw(
        x(1, 2, 4, 4), x(2, 2, 3, 3), 1, 1, 1, F32
    ),
    "depthwise_conv2d_nchw": lambda x: nn.depthwise_conv2d_nchw(_image(x), x(2, 2, 3, 3), 1, 1, 1),
    "depthwise_conv2d_nhwc": lambda x: nn.depthwise_conv2d_nhwc(
        x(1, 5, 5, 2), x(3, 3, 2, 1), 2, 1, 1
    ),
    "depthwise_conv2d_backward_input_nhwc": lambda x: nn.depthwise_conv2d_backward_input_nhwc(
        x(3, 3, 2, 1), x(1, 3, 3, 2), (1, 3, 3, 2), (1, 5, 5, 2), 2, 1
    ),
    "depthwise_conv2d_backward_weight_nhwc": lambda x: nn.depthwise_conv2d_backward_weight_nhwc(
        x(1, 5, 5, 2), x(1, 3, 3, 2), (1, 3, 3, 2), (3, 3, 2, 1), 2, 1
    ),
    "deformable_conv2d_nchw": lambda x: nn.deformable_conv2d_nchw(
        x(1, 2, 4, 4), x(1, 8, 3, 3), x(2, 2, 2, 2), 1, 0, 1, 1, 1, F32
    ),
    "deformable_conv2d_nhwc": lambda x: nn.deformable_conv2d_nhwc(
        x(1, 4, 4, 2), x(1, 3, 3, 8), x(2, 2, 2, 2), 1, 0, 1, 1, 1, F32
    ),
    "bitserial_conv2d_nchw": lambda x: nn.bitserial_conv2d_nchw(
        x.below(4, 1, 32, 3, 3, dtype="uint32"), x.below(2, 2, 32, 2, 2, dtype="uint32"), 1, 0, 2, 1
    ),
    "bitserial_conv2d_nhwc": lambda x: nn.bitserial_conv2d_nhwc(
        x.below(4, 1, 3, 3, 32, dtype="uint32"), x.below(2, 2, 2, 32, 2, dtype="uint32"), 1, 0, 2, 1
    ),
    "conv3d_ncdhw": lambda x: nn.conv3d_ncdhw(x(1, 2, 3, 3, 3), x(2, 2, 2, 2, 2), 1, 1, 1, 1),
    "conv3d_ndhwc": lambda x: nn.conv3d_ndhwc(x(1, 3, 3, 3, 2), x(2, 2, 2, 2, 2), 2, 1, 1, 1),
    "conv3d_transpose_ncdhw": lambda x: nn.conv3d_transpose_ncdhw(
        x(1, 2, 2, 2, 2), x(2, 1, 2, 2, 2), (2, 1, 2), 0, F32, (0, 0, 0)
    ),
    "group_conv3d_transpose_ncdhw": lambda x: nn.group_conv3d_transpose_ncdhw(
        x(1, 2, 2, 2, 2), x(2, 1, 2, 2, 2), (2, 1, 2), 0, F32, (0, 0, 0), 2
    ),
    "correlation_nchw": lambda x: nn.correlation_nchw(_image(x), _image(x), 1, 1, 1, 1, 1, True),
    "dilation2d_nchw": lambda x: image.dilation2d_nchw(_image(x), x(2, 2, 2), 1, 1, 2),
    "dilation2d_nhwc": lambda x: image.dilation2d_nhwc(x(1, 5, 5, 2), x(2, 2, 2), 1, 0, 1),
    # Pooling.
    "pool1d": lambda x: nn.pool1d(x(1, 2, 7), [3], [2], [1], [1, 1], "avg"),
    "pool2d_max": lambda x: nn.pool2d(
        _image(x, dtype="int8"), [2, 2], 2 * [2], 2 * [1], 4 * [1], "max"
    ),
    "pool2d_avg": lambda x: nn.pool2d(
        _image(x), [3, 2], [2, 2], [1, 2], [1, 0, 1, 1], "avg", True, count_include_pad=False
    ),
    "pool3d": lambda x: nn.pool3d(x(1, 1, 3, 4, 4), 3 * [2], 3 * [2], 3 * [1], 6 * [1], "max"),
    "global_pool": lambda x: nn.global_pool(_image(x), "avg"),
    "adaptive_pool": lambda x: nn.adaptive_pool(_image(x), (2, 3), "avg"),
    "adaptive_pool1d": lambda x: nn.adaptive_pool1d(x(1, 2, "n"), (3,), "max"),
    "adaptive_pool3d": lambda x: nn.adaptive_pool3d(x(1, 1, 3, 4, 5), (2, 2, 2), "max"),
    "pool_grad_max": lambda x: nn.pool_grad(
        x(1, 2, 2, 2), _image(x), [3, 3], [2, 2], 4 * [0], "max"
    ),
    "pool_grad_avg": lambda x: nn.pool_grad(
        x(1, 2, 3, 3), _image(x), [3, 3], [2, 2], 4 * [1], "avg"
    ),
    # Norms.
    "softmax": lambda x: nn.softmax(x(3, "n")),
    "fast_softmax": lambda x: nn.fast_softmax(x(3, 4), 0),
    "log_softmax": lambda x: nn.log_softmax(x(3, 4, dtype="float64")),
    "batch_norm": lambda x: nn.batch_norm(_image(x), x(2), x(2), x(2), x.positive(2), 1, 1e-5)[0],
    "batch_norm_training": lambda x: nn.batch_norm(
        _image(x), x(2), x(2), x(2), x.positive(2), 1, 1e-5, True, True, True, 0.1
    ),
    "layer_norm": lambda x: nn.layer_norm(x("n", 6), x(6), x(6), [1]),
    "layer_norm_float16": lambda x: nn.layer_norm(
        *(x(*shape, dtype="float16") for shape in ((2, 6), (6,), (6,))), [1]
    ),
    "group_norm": lambda x: nn.group_norm(x(1, 4, 3, 3), x(4), x(4), 2, 1, [2, 3]),
    "instance_norm": lambda x: nn.instance_norm(_image(x), x(2), x(2), 1, [2, 3]),
    "rms_norm": lambda x: nn.rms_norm(x(2, 6), x(6), [1]),
    "lrn": lambda x: nn.lrn(x(1, 4, 2, 2), 3),
    # Images and detection.
    "resize1d": lambda x: image.resize1d(x(1, 2, "n"), [0.0] * 2, (8,)),
    "resize3d": lambda x: image.resize3d(x(1, 1, 2, 3, 2), [0.0] * 6, (3, 2, 4)),
    "upsampling": lambda x: nn.upsampling(_image(x, dtype="uint8", within=(0, 255)), 2, 2),
    "upsampling3d": lambda x: nn.upsampling3d(x(1, 1, 2, 2, 2), 2, 2, 1, method="trilinear"),
    "affine_grid": lambda x: image.affine_grid(x(1, 2, 3), (3, 4)),
    "grid_sample_3d": lambda x: image.grid_sample(
        x(1, 1, 3, 3, 3), x(1, 3, 2, 2, 2), layout="NCDHW"
    ),
    "crop_and_resize": lambda x: image.crop_and_resize(
        _image(x),
        x.given([[0.1, 0.2, 0.9, 1.3]], F32),
        x.given([0]),
        (3, 3),
        "NCHW",
        "bilinear",
        0.0,
    ),
    "roi_align": lambda x: vision.roi_align(_image(x), x.given(REGIONS, F32), (2, 2), 1.0),
    "roi_align_nhwc": lambda x: vision.roi_align_nhwc(
        x(1, 5, 5, 2), x.given(REGIONS, F32), (2, 2), 1.0, "max", 2
    ),
    "roi_pool": lambda x: vision.roi_pool(_image(x), x.given(REGIONS, F32), (2, 2), 1.0),
    "get_valid_counts": lambda x: vision.get_valid_counts(x.given(BOXES, F32), 0.2),
    "multibox_transform_loc": lambda x: vision.multibox_transform_loc(
        x(1, 3, 2), x(1, 8), x(1, 2, 4), (0.1, 0.1, 0.2, 0.2), True, 0.2
    ),
    "sort": lambda x: topi.sort(x(2, 5)),
    "argsort": lambda x: topi.argsort(x(2, 5)),
    "topk": lambda x: topi.topk(x(2, 5), 2),
}


def build(operator):
    """TVM's function, the arrays that go in, and zeros for those that come out."""
    x = Inputs()
    with tvm.target.Target("llvm"):
        outputs = operator(x)
    outputs = [outputs] if isinstance(outputs, te.Tensor) else list(outputs)
    analyzer = tvm.sym.Analyzer()
    analyzer.bind(SIZE, tirx.const(5, "int64"))

    def zeros(tensor):
        return np.zeros([int(analyzer.simplify(n)) for n in tensor.shape], str(tensor.dtype))

    return te.create_prim_func([*x.tensors, *outputs]), x.arrays, list(map(zeros, outputs))


TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}


def run_in_tvm(function, inputs, outputs):
    # Optimizing would take most of the suite's time.
    target = tvm.target.Target({"kind": "llvm", "mcpu": tb.Target().cpu, "opt-level": 0})
    tensors = [tvm.runtime.tensor(array) for array in (*inputs, *outputs)]
    tvm.compile(function, target=target).jit()(*tensors)
    return [tensor.numpy() for tensor in tensors[len(inputs) :]]


def assert_agree(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        if tolerance := TOLERANCES.get(theirs.dtype.name):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)
