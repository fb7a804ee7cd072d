"""The simulator against what the GPU kit's probes recorded on hardware."""

import json

import numpy as np
import pytest

from gpu_kit import probes
from gpu_kit.runner.checks import Kit
from gpu_kit.runner.probes import pack, record, unpack, write_recording
from support.assembling import assemble
from support.gpu_text import from_text
from support.paths import SAMPLES
from tirbridge.target.toolkit import find_ptxas

PROBES = probes.make_probes("sm_90a")


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("recordings/*.json")), ids=lambda x: x.stem)
def test_the_simulator_does_what_a_gpu_did(path):
    assert probes.replay(path) == {}


def record_on_simulator(folder, entries):
    """This tests how a recording is written and read. It is no evidence about a GPU."""
    (folder / "kit.json").write_text('{"cases": []}')
    (folder / "probes.json").write_text(json.dumps(entries))
    results = {
        name: record(Kit(folder), name, from_text(entry["mlir"], arch="sm_90a"), "cpu")
        for name, entry in entries.items()
    }
    write_recording(folder / "recording.json", folder, {"gpu": "the simulator"}, results)
    return folder / "recording.json"


def test_a_replay_finds_each_result_that_was_tampered_with(tmp_path):
    path = record_on_simulator(tmp_path, {name: probes.describe(x) for name, x in PROBES.items()})
    assert probes.replay(path) == {}
    recording = json.loads(path.read_text())
    for name, entry in recording["probes"].items():
        assert entry["result"] != entry["arguments"][-1]["bytes"]
        result = np.frombuffer(unpack(entry["result"]), PROBES[name].arguments[-1].dtype)
        ends = [result.argmin(), result.argmax()]
        result[ends] = result[ends[::-1]]
        entry["result"] = pack(result.tobytes())
    path.write_text(json.dumps(recording))
    assert probes.replay(path).keys() == PROBES.keys()


@pytest.mark.skipif(not find_ptxas(), reason="it needs ptxas")
@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("mma.sync bf16", "mma.sync.aligned.m16n8k16"),
        ("ldmatrix x4 trans", "x4.trans"),
        ("wgmma MN-major 128", "wgmma.mma_async.sync.aligned.m64n128k16"),
        ("wgmma from registers", "wgmma.mma_async.sync.aligned.m64n32k16"),
        ("TMA load 64", "cp.async.bulk.tensor.2d.shared::cluster.global"),
        ("TMA store 0", "cp.async.bulk.tensor.2d.global.shared::cta"),
    ],
)
def test_a_probe_assembles_with_its_one_instruction(name, instruction, tmp_path):
    kernel = probes.compile_probe(PROBES[name], "cuda -arch=sm_90a")
    assert kernel.source("ptx").count(instruction) == 1
    assert "serialized" not in assemble(kernel, tmp_path)
