"""The checkpoint format that C++ shares; docs/checkpoints.md describes it."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.serialization import config

from ._files import AnyPath, replace_file
from ._rebuilding import assign, description_of, on_meta, require_same, tensors_of
from .opencl import resolved

FORMAT = "torch_ginar"
VERSION = 4

Record = dict[str, Any]

_LOADERS = {
    "forecaster": "a Forecaster; Forecaster",
    "imputer": "an Imputer; Imputer",
    None: "a bare model; torch_ginar",
}


class CheckpointError(ValueError):
    """A file that cannot be loaded; the message says why."""


def save(model: torch.nn.Module, path: AnyPath) -> None:
    """Saves a GinAR or an SCNN. If it fails, an earlier file at `path` stays whole.

    It refuses a model that would load as another: a subclass, a sharded model, or one whose layers
    were changed. Save the state dict of those.

    Args:
        model: A GinAR or an SCNN, ours or the published one.
        path: The file.
    """
    write_record(model_record(model), path)


def load(path: AnyPath, device: torch.device | str = "cpu") -> Any:
    """The model in a checkpoint, in its saved dtype and in evaluation mode. No code is run.

    Args:
        path: The file.
        device: Where the model is put.
    """
    record = read_record(path)
    require_kind(record, None, path)
    return model_from_record(record, path).to(resolved(device))


def require_kind(record: Record, kind: str | None, path: AnyPath) -> None:
    """`kind` is "forecaster", "imputer", or None for a model without any scaling."""
    found = next((each for each in _LOADERS if each in record), None)
    if found != kind:
        raise CheckpointError(f"{path} holds {_LOADERS[found]}.load reads it")


def model_record(model: torch.nn.Module) -> Record:
    kind, config = description_of(model)
    tensors = plain_tensors(tensors_of(model))
    require_same(model, kind, config, tensors)
    return {
        "format": FORMAT,
        "version": VERSION,
        "model": kind,
        "config": config,
        "tensors": tensors,
    }


def plain_tensors(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def model_from_record(record: Record, path: AnyPath) -> Any:
    with blaming(path):
        tensors = record["tensors"]
        model = on_meta(record["model"], record["config"], tensors)
        for name, expected in tensors_of(model).items():
            if tensors[name].shape != expected.shape:
                raise CheckpointError(
                    f"{path} has a mismatched shape: {name} is {list(tensors[name].shape)}, "
                    f"but its configuration needs {list(expected.shape)}"
                )
        assign(model, tensors)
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
    except (
        ArithmeticError,
        AttributeError,
        IndexError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise CheckpointError(f"{path} is damaged: {' '.join(str(error).split())}") from None


def write_record(record: Record, path: AnyPath) -> None:
    content = io.BytesIO()
    with config.patch({"save.compute_crc32": True}):  # type: ignore[attr-defined]
        torch.save(record, content)
    replace_file(path, content.getvalue())


def read_record(path: AnyPath) -> Record:
    foreign = CheckpointError(f"{path} is not a torch_ginar checkpoint")
    with Path(path).open("rb") as file:
        begun = b"PK\3\4".startswith(file.read(4))
        try:
            if not zipfile.is_zipfile(file):
                raise CheckpointError(f"{path} is truncated") if begun else foreign
            content = _verified(zipfile.ZipFile(file), path)
            record = torch.load(content, map_location="cpu", weights_only=True, mmap=False)
        except CheckpointError:
            raise
        except Exception:  # whatever a stranger's archive makes the readers raise
            raise foreign from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise foreign
    with blaming(path):
        if record["version"] > VERSION:
            raise CheckpointError(
                f"{path} has the newer format version {record['version']}; this release reads up "
                f"to {VERSION}. Upgrade torch_ginar"
            )
        for tensor in (leaf for leaf in tree_leaves(record) if isinstance(leaf, torch.Tensor)):
            if tensor.nbytes > tensor.untyped_storage().nbytes():
                raise ValueError("a tensor is larger than the data that are stored for it")
    return record


def _verified(archive: zipfile.ZipFile, path: AnyPath) -> io.BytesIO:
    """A fresh archive of the checked contents, since torch trusts unchecked fields."""
    members, content = archive.infolist(), io.BytesIO()
    if not any(member.filename.endswith("/data.pkl") for member in members):
        raise ValueError("torch did not write it")
    if sum(member.file_size for member in members) > Path(path).stat().st_size:
        raise CheckpointError(f"{path} is damaged: its contents would be larger than the file")
    has_checksums = any(member.CRC for member in members)  # torch can be told to leave them out
    with zipfile.ZipFile(content, "w") as fresh:
        for member in members:
            if not has_checksums:
                del member.CRC
            try:
                fresh.writestr(member.filename, archive.read(member))
            except zipfile.BadZipFile:
                raise CheckpointError(
                    f"{path} is damaged: the checksum of {member.filename} is wrong"
                ) from None
    content.seek(0)
    return content
