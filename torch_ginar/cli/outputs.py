"""What commands write. Where they will write is checked before the work, not after."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from .._files import is_stream, replace_file
from ..checkpoints import CheckpointError, read_record
from ..data.names import escaped, label
from ..data.writing import as_csv, check_ending, write_table

Paths = Sequence[Path | None]


def unfinished_path(model: Path) -> Path:
    """Where training is saved while an earlier model keeps its place."""
    return model.with_name(f"{model.name}.unfinished")


def check_outputs(outputs: Paths, inputs: Paths, models: Paths = ()) -> None:
    """`models` are outputs too. A model replaces only a model, and nothing else replaces one."""
    taken = {path.resolve() for path in inputs if path}
    for path in (path for path in (*outputs, *models) if path and not is_stream(path)):
        if path.resolve() in taken:
            raise ValueError(f"writing {path} would overwrite another file of this command")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder, or its folder does not exist")
        taken.add(path.resolve())
        if path.is_file() and path.stat().st_size and _holds_model(path) != (path in models):
            holds = "something other than a readable model" if path in models else "a model"
            raise ValueError(f"{path} holds {holds}; choose another --out, or delete it first")


def check_tables(*paths: Path | None) -> None:
    for path in filter(None, paths):
        check_ending(path)


def _holds_model(path: Path) -> bool:
    try:
        read_record(path)
    except CheckpointError:
        return False
    return True


def _with_text_names(rows: pd.DataFrame) -> pd.DataFrame:
    """Of a frame that has a column of variables, whose names must stay text."""
    names = {name: escaped(label(name)).replace("\r", " ") for name in rows["variable"].unique()}
    return rows.assign(variable=rows["variable"].map(names.get)).set_index(rows.columns[0])


def long_csv(rows: pd.DataFrame) -> str:
    return as_csv(_with_text_names(rows))


def write_long(rows: pd.DataFrame, path: Path) -> None:
    write_table(_with_text_names(rows), path)


def save_figure(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower() or "png")
    replace_file(path, content.getvalue())
