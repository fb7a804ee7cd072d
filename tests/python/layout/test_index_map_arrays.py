"""Packing arrays with an index map, and pictures of layouts."""

from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from tirbridge.layout import arrays

of = tb.IndexMap.from_func
SPLIT = of(lambda x: (x // 4, x % 4))
SHIFTED = of(lambda x: ((x + 1) // 4, (x + 1) % 4))


@pytest.mark.parametrize(
    ("function", "shape", "is_strided"),
    [
        (lambda n, c, h, w: (n, c // 16, h, w, c % 16), (2, 35, 5, 3), True),
        (lambda i, j: (i // 16, j // 16, i % 16, j % 16), (70, 33), True),
        (lambda i, j: ((i + 1) // 4, (j + 5) // 8, (i + 1) % 4, (j + 5) % 8), (14, 31), True),
        (lambda x: (x % 4, x // 32, x // 4 % 8), (117,), True),
        (lambda i, j: (j, 9 - i), (10, 3), True),
        (lambda x: ((9 - x) % 4, (9 - x) // 4), (10,), True),
        (lambda i, j: (i + j, (j + 3) % 8), (5, 8), True),
        (lambda i, j: divmod(j * 6 + i, 4), (6, 5), True),
        (lambda x: (x + x // 32,), (100,), True),
        (lambda: (2,), (), True),
        (lambda i, j: (i, j ^ (i % 8)), (20, 13), False),
        (lambda i, j: ((i + j) % 8, i), (9, 8), False),
        (lambda x: (x * (2**47 + 1) % 2**46 % 7, x // 7), (30,), True),
    ],
)
def test_arrays_pack_and_unpack(function, shape, is_strided):
    index_map = of(function)
    array = np.random.default_rng(0).random([*shape, 2], "float32")[..., 1]
    expected = np.full(index_map.map_shape(shape), -1, "float32")
    for point in np.ndindex(shape):
        expected[function(*point)] = array[point]
    packed = index_map.map_array(array, pad_value=-1)
    unpacked = index_map.unmap_array(np.asfortranarray(packed), shape)
    for result, wanted in ((packed, expected), (unpacked, array)):
        np.testing.assert_array_equal(result, wanted, strict=True)
        assert result.flags.c_contiguous and result.flags.writeable
        assert result.ctypes.data % 64 == 0 and not np.shares_memory(result, array)
    assert (arrays._plan(index_map, shape)._pieces is not None) == is_strided


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint64", "float16", ">f4", "complex128", "bfloat16", ml_dtypes.float8_e5m2],
)
def test_types(dtype):
    packed = SPLIT.map_array(np.array([0, 1, 0], dtype), pad_value=1)
    assert packed.dtype == dtype and packed.tolist() == [[0, 1, 0, 1]]


def test_sources():
    torch = pytest.importorskip("torch")

    class OnlyDLPack:
        __dlpack__ = np.arange(3.0).__dlpack__

    bfloat = torch.arange(3, dtype=torch.bfloat16)
    weight = torch.arange(3.0, requires_grad=True)
    for source in ([0, 1, 2], OnlyDLPack(), bfloat, weight, torch.tensor([0, 7, 1, 7, 2])[::2]):
        assert SPLIT.map_array(source).tolist() == [[0, 1, 2, 0]]
    assert SPLIT.map_ndarray(bfloat).dtype == SPLIT.map_tensor(bfloat).dtype == ml_dtypes.bfloat16
    with pytest.raises(tb.LayoutError, match="cannot read a Tensor"):
        SPLIT.map_array(torch.empty(3, device="meta"))


def test_empty_arrays():
    assert SPLIT.map_array(np.zeros(0)).shape == (0, 4)
    assert SPLIT.unmap_array(np.zeros((0, 4)), [0]).shape == (0,)


@pytest.mark.parametrize(
    ("pad_value", "ends"),
    [
        (-np.inf, [-np.inf, -np.inf]),
        (np.float64(0.5), [0.5, 0.5]),
        (lambda i, j: 10 * i + j + 1, [1, 34]),
        (lambda *place: 7, [7, 7]),
        (lambda i, j: 5 if i > 0 else 6, [6, 5]),
        (of(lambda i, j: i + j), [0, 6]),
    ],
)
def test_pad_values(pad_value, ends):
    packed = SHIFTED.map_array(np.arange(14, dtype="float32"), pad_value)
    assert packed.ravel().tolist() == [ends[0], *range(14), ends[1]]


@pytest.mark.parametrize(
    ("dtype", "pad_value", "message"),
    [
        ("int8", 0.5, "0.5 does not fit in int8"),
        ("int8", 300, "300 does not fit in int8"),
        ("uint64", -1, "-1 does not fit in uint64"),
        ("int32", np.nan, "nan does not fit"),
        ("float16", 1e9, "does not fit in float16"),
        ("int8", lambda i, j: i * 100, "300 does not fit"),
        ("float32", None, "must be a number"),
        ("float32", "0", "must be a number"),
        ("float32", [1, 2, 3, 4], "one number"),
        ("float32", lambda i: 0, "function of 2 indices"),
        ("float32", SPLIT, "2 indices to one value"),
    ],
)
def test_bad_pad_values(dtype, pad_value, message):
    with pytest.raises(tb.LayoutError, match=message):
        SPLIT.map_array(np.zeros(14, dtype), pad_value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SPLIT.map_array(np.zeros((4, 4))), r"1 index, but the array has shape \(4, 4\)"),
        (lambda: SPLIT.map_array(None), "array of numbers"),
        (lambda: SPLIT.map_array([[1], [1, 2]]), "cannot read a list"),
        (lambda: of(lambda x: x % 4).map_array(np.zeros(5)), r"\(0,\) and \(4,\)"),
        (lambda: of(lambda x: (x << 40, x << 40)).map_array(np.zeros(5)), "does not fit in memory"),
        (lambda: SPLIT.unmap_array(np.zeros(16), [14]), r"to \(4, 4\), but .* shape \(16,\)"),
        (lambda: SPLIT.unmap_array(np.zeros((4, 4)), ["n"]), "must be constant"),
        (lambda: SPLIT.picture([10**12]), "at most 4,096 places"),
        (lambda: of(lambda x: x * 5000).picture([2]), "at most 4,096 places"),
    ],
)
def test_bad_arrays(call, message):
    with pytest.raises(tb.LayoutError, match=message):
        call()


def test_pictures_as_text():
    assert str(SHIFTED.picture([14])).splitlines() == [
        "x -> ((x + 1) // 4, (x + 1) % 4)",
        "(14,) -> (4, 4), 2 of 16 places are padding",
        "  |  0  1  2  3",
        "--+------------",
        "0 |  .  0  1  2",
        "1 |  3  4  5  6",
        "2 |  7  8  9 10",
        "3 | 11 12 13  .",
    ]
    separated = of(lambda i, j: (j // 2, tb.IndexMap.AXIS_SEPARATOR, i, j % 2))
    assert str(separated.picture([2, 3])).splitlines()[2:] == [
        "  | 0,0 0,1 1,0 1,1",
        "--+----------------",
        "0 | 0,0 0,1 1,0 1,1",
        "1 | 0,2   . 1,2   .",
    ]
    assert str(of(lambda: ()).picture([])).endswith("| ()")
    assert "(0,) -> (0, 4)" in str(SPLIT.picture([0]))


def test_pictures_as_svg():
    picture = of(lambda script, é: (é, script + 1)).picture([2, 3])
    root = ElementTree.fromstring(picture._repr_svg_())
    assert {node.tag.partition("}")[2] for node in root} == {"rect", "text"}
    texts = [node.text for node in root if node.text]
    assert texts[0] == "script, é -> (é, script + 1)"
    assert [text for text in texts[2:] if "," in text] == ["0,0", "1,0", "0,1", "1,1", "0,2", "1,2"]
    kinds = [node.get("class") for node in root if node.get("class")]
    assert kinds == ["padding", "element", "element"] * 3


def test_a_large_array_is_packed_on_several_threads():
    array = np.random.default_rng(0).standard_normal((1001, 1030), "float32")
    layout = of(lambda i, j: (i // 16, j, i % 16))
    padded = np.pad(array, ((0, 7), (0, 0)), constant_values=3)
    packed = layout.map_array(array, pad_value=3)
    np.testing.assert_array_equal(packed, padded.reshape(63, 16, 1030).transpose(0, 2, 1))
    np.testing.assert_array_equal(layout.unmap_array(packed, array.shape), array)
