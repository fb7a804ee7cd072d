"""TVM's own operators give the same results here as there."""

import re

import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T

tvm = pytest.importorskip("tvm")

from support.topi_operators import OPERATORS, assert_agree, build, run_in_tvm  # noqa: E402

# TVM's simplifier takes many seconds over the exported subscripts of these.
SLOW_TO_EXPORT = ("deformable_conv2d", "grid_sample", "roi_", "strided_set", "crop_and_resize")
VARIANT = re.compile(
    r"(roi_align|deformable_conv2d|bitserial_conv2d|dilation2d|group_conv2d|scale_shift)_nhwc"
    r"|conv2d_winograd_nchw|grid_sample_(3d|nearest.*)|(resize|upsampling|pool|adaptive_pool)3d"
    r"|resize2d_.*(corners|asymmetric)|scatter_.*_(mul|min|max)|arithmetic_(int64|uint32|uint64)"
    r"|batch_norm_training|group_conv[13]d_.*|conv1d_n..|cast_(int64|uint32|float64)"
    r"|(sum|prod|min|max|argmin)_int|conv2d_(hwcn|NCHWc_OIHWo)|conv3d_ndhwc|pool_grad_avg"
)
SAMPLE = [name for name in OPERATORS if not VARIANT.fullmatch(name)][::14]
NAMES = [pytest.param(name, marks=() if name in SAMPLE else pytest.mark.long) for name in OPERATORS]


@pytest.mark.sampled(2)
# A scatter's parallel loop writes through a flat index that comes from data.
@pytest.mark.filterwarnings(r"ignore:loop .* may (read|write) out_buf\[")
@pytest.mark.parametrize("name", NAMES)
def test_an_operator_agrees_with_tvm_and_round_trips(name):
    theirs, inputs, zeros = build(OPERATORS[name])
    wanted = run_in_tvm(theirs, inputs, zeros)
    assert any(array.any() for array in wanted)

    ours, found = tb.from_tvm(theirs), [array.copy() for array in zeros]
    tb.compile(ours)(*inputs, *found)
    assert_agree(found, wanted)

    assert tb.structural_equal(tb.parse(str(ours))["main"], ours)
    assert tb.structural_equal(T.from_source(ours.script()), ours)
    if not name.startswith(SLOW_TO_EXPORT):
        assert_agree(run_in_tvm(tb.to_tvm(ours), inputs, zeros), wanted)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("keeps_last", [False, True])
def test_an_argmax_takes_lanes(keeps_last, axis):
    x = tvm.te.placeholder((6, 70), name="x")
    at = pytest.importorskip("tvm.topi").argmax(x, axis=axis, select_last_index=keeps_last)
    sch = tb.auto_schedule(tb.from_tvm(tvm.te.create_prim_func([x, at])))
    assert "best of each lane:" in sch.explain()
    given = np.random.default_rng(0).integers(0, 9, (6, 70)).astype("float32")
    rows = given.reshape(1, -1) if axis is None else given
    expected = rows.shape[1] - 1 - rows[:, ::-1].argmax(1) if keeps_last else rows.argmax(1)
    tb.compile(sch)(given, found := np.zeros(() if axis is None else 6, "int32"))
    np.testing.assert_array_equal(found.ravel(), expected)
