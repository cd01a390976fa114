"""The checkpoint format that C++ shares; docs/checkpoints.md describes it."""

import io
import os
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ._edges import Edges
from .models import SCNN, GinAR

FORMAT = "torch_ginar"
VERSION = 2

AnyPath = str | os.PathLike[str]
Record = dict[str, Any]

_MODELS: dict[str, type[GinAR] | type[SCNN]] = {"GinAR": GinAR, "SCNN": SCNN}
# Each option with the type that C++ reads it as.
_CONFIG: dict[str, dict[str, type]] = {
    "GinAR": {
        **dict.fromkeys(("num_nodes", "horizon", "in_channels", "channels", "layers"), int),
        **dict.fromkeys(("graph_size", "head_size", "hubs", "patch"), int),
        **{"gate": str, "replace_missing": bool, "dropout": float},
    },
    "SCNN": {
        **dict.fromkeys(("num_nodes", "input_len", "horizon", "cycle", "short_period"), int),
        **dict.fromkeys(("channels", "layers", "graph_size"), int),
        **{"probabilistic": bool, "regulariser": float, "eps": float},
    },
}


class CheckpointError(ValueError):
    """A file that cannot be loaded; the message says why."""


def save(model: torch.nn.Module, path: AnyPath) -> None:
    """Saves a GinAR or an SCNN. If it fails, an earlier file at `path` stays whole."""
    write_record(model_record(model), path)


def load(path: AnyPath, device: torch.device | str = "cpu") -> GinAR | SCNN:
    """The model in a checkpoint, in its saved dtype and in evaluation mode. No code is run."""
    return model_from_record(read_record(path), path).to(device)


def model_record(model: torch.nn.Module) -> Record:
    kind = next((name for name, known in _MODELS.items() if isinstance(model, known)), None)
    if kind is None:
        raise TypeError(f"model must be a GinAR or an SCNN, got {type(model).__name__}")
    values = {name: getattr(model, name) for name in _CONFIG[kind]}
    values["layers"] = len(values["layers"])
    return {
        "format": FORMAT,
        "version": VERSION,
        "model": kind,
        "config": {name: convert(values[name]) for name, convert in _CONFIG[kind].items()},
        "tensors": plain_tensors(model.state_dict()),
    }


def plain_tensors(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def model_from_record(record: Record, path: AnyPath) -> GinAR | SCNN:
    with blaming(path):
        tensors, config = record["tensors"], dict(record["config"])
        if config["layers"] > len(tensors):
            raise ValueError("it has too few tensors")
        config["edge_index"] = tensors.get("layers.0.edge_index")
        if "adjacency_index" in tensors:
            given = Edges(tensors["adjacency_index"], tensors["adjacency"], config["num_nodes"])
            config["adjacency"] = given.as_matrix()
        elif "adjacency" in tensors:
            config["adjacency"] = tensors["adjacency"]
        # On the meta device, a wrong size in the file allocates nothing.
        model = _MODELS[record["model"]](**config, device="meta")
        for name, expected in model.state_dict().items():
            if tensors[name].shape != expected.shape:
                raise CheckpointError(
                    f"{path} has a mismatched shape: {name} is {list(tensors[name].shape)}, "
                    f"but its configuration needs {list(expected.shape)}"
                )
        model.load_state_dict(tensors, assign=True)
    return model.eval()


@contextmanager
def blaming(path: AnyPath) -> Iterator[None]:
    """Turns the failures of reading an ill-formed record into one message."""
    try:
        yield
    except CheckpointError:
        raise
    except KeyError as error:
        raise CheckpointError(f"{path} is damaged: {error} is missing or unknown") from None
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is damaged: {' '.join(str(error).split())}") from None


def write_record(record: Record, path: AnyPath) -> None:
    content = io.BytesIO()
    torch.save(record, content)
    replace_file(path, content.getvalue())


def replace_file(path: AnyPath, content: bytes) -> None:
    """Writes beside `path` and renames, so that it holds either the old or the new content."""
    target = Path(path).resolve()
    partial = target.with_name(f"{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def read_record(path: AnyPath) -> Record:
    foreign = CheckpointError(f"{path} is not a torch_ginar checkpoint")
    with Path(path).open("rb") as file:
        begun = b"PK\3\4".startswith(file.read(4))
        if not zipfile.is_zipfile(file):
            raise CheckpointError(f"{path} is truncated") if begun else foreign
        try:
            corrupt = zipfile.ZipFile(file).testzip()
            file.seek(0)
            record = None if corrupt else torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # whatever a stranger's archive makes the readers raise
            raise foreign from None
    if corrupt:
        raise CheckpointError(f"{path} is damaged: the checksum of {corrupt} is wrong")
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise foreign
    with blaming(path):
        if record["version"] > VERSION:
            raise CheckpointError(
                f"{path} has the newer format version {record['version']}; this release reads up "
                f"to {VERSION}. Upgrade torch_ginar"
            )
    return record
