"""Ways to spoil a GinAR checkpoint, with what the loader must then say."""

from pathlib import Path

import torch

import torch_ginar


class RunsCode:
    def __init__(self, path):
        self.marker = path.with_name("code-ran")

    def __reduce__(self):
        return Path.touch, (self.marker,)


def edited(change):
    def spoil(path):
        record = torch.load(path)
        change(record)
        torch.save(record, path)

    return spoil


def smallest_checkpoint(path):
    model = torch_ginar.models.GinAR(2, 1, channels=1, layers=1, graph_size=1, head_size=1)
    torch_ginar.save(model, path)
    return model


BROKEN = {
    "empty": (lambda path: path.write_bytes(b""), "is truncated"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:-30]), "is truncated"),
    "text": (lambda path: path.write_text("time,a,b\n1,2,3\n"), "is not a torch_ginar checkpoint"),
    "state dict": (lambda path: torch.save({"w": torch.ones(2)}, path), "is not a torch_ginar"),
    "pickled code": (lambda path: torch.save(RunsCode(path), path), "is not a torch_ginar"),
    "newer": (edited(lambda record: record.update(version=99)), "newer format version 99"),
    "shape": (
        edited(lambda record: record["tensors"].update(embedding=torch.ones(7, 16))),
        "mismatched shape: embedding is [7, 16], but its configuration needs [6, 16]",
    ),
    "no tensor": (
        edited(lambda record: record["tensors"].pop("embedding")),
        "'embedding' is missing",
    ),
    "stride 0": (
        edited(lambda record: record["tensors"].update(adjacency=torch.ones(1).expand(9999, 9999))),
        "a tensor is larger than the data",
    ),
    "huge horizon": (edited(lambda record: record["config"].update(horizon=10**9)), "mismatched"),
    "no config": (edited(lambda record: record.pop("config")), "'config' is missing"),
}
