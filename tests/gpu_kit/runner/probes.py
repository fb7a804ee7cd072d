"""Records what single instructions do on this GPU, for the simulator's tests to replay."""

import base64
import json

import torch

import tirbridge as tb

VERSION = 1


def pack(raw):
    return base64.b64encode(raw).decode()


def unpack(text):
    return bytearray(base64.b64decode(text))


def read_probes(folder):
    path = folder / "probes.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(kit, name, run=None, device="cuda"):
    entry = read_probes(kit.folder)[name]
    tensors = [
        torch.frombuffer(unpack(each["bytes"]), dtype=getattr(torch, each["dtype"]))
        .reshape(each["shape"])
        .to(device, copy=True)
        for each in entry["arguments"]
    ]
    (run or tb.load(kit.folder / entry["library"])["main"])(*tensors)
    return {"result": pack(bytes(tensors[-1].cpu().view(torch.uint8).flatten().tolist()))}


def write_recording(path, folder, machine, results):
    """Moves the bytes out of `results`. Each probe keeps its module, so it replays on its own."""
    probes = {
        name: entry | {"result": results[name].pop("result")}
        for name, entry in read_probes(folder).items()
        if "result" in results[name]
    }
    path.write_text(json.dumps({"version": VERSION, **machine, "probes": probes}, indent=1))
