"""The fields of a virtual device, and how two are joined."""

import pickle

import pytest

import tirbridge as tb

V = tb.VirtualDevice
GPU = V("gpu", "gpusim")


def test_a_target_implies_its_type():
    assert V(target="cuda -arch=sm_90").device_type == "cuda"
    assert V(target="cpu") == V(target=tb.Target("llvm"), device_type="cpu")
    assert pickle.loads(pickle.dumps(GPU)) == GPU
    assert repr(V("a", "gpusim", virtual_id=1)) == (
        "VirtualDevice(name='a', virtual_id=1, target='gpusim')"
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"target": "cpu", "device_type": "cuda"}, "is not of the device type 'cuda'"),
        ({"device_type": "tpu"}, "unknown device type"),
        ({"virtual_id": -1}, "counts from 0"),
        ({"memory_scope": "texture"}, "unknown scope"),
        ({"name": ""}, "name of a device"),
    ],
)
def test_refused_fields(fields, message):
    with pytest.raises(tb.DeviceError, match=message):
        V(**fields)


def test_join_and_default():
    left, right = V("a", device_type="cuda"), V(target="cuda", virtual_id=1, memory_scope="global")
    whole = V("a", "cuda", virtual_id=1, memory_scope="global")
    assert left.join(right) == right.join(left) == whole == whole.join(V()) == V().join(whole)
    for other in (V("b"), V(virtual_id=0), V(target="cuda -arch=sm_90"), V(device_type="cpu")):
        with pytest.raises(tb.DeviceError, match="cannot join"):
            whole.join(other)
    assert V("b", virtual_id=0).default(whole) == V("b", "cuda", None, 0, "global")
    assert V(device_type="cpu").default(whole) == V("a", None, "cpu", 1, "global")
