"""From a command's flags to its table, covariates and graph."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..data import read_as_before, read_table
from ..data.graph_files import read_coordinates, read_graph
from ..data.labelled_graph import LabelledGraph
from ..data.options import OPTION_NAMES, READING
from ..forecast.forecaster import Forecaster
from ..forecast.pipeline.covariates import KINDS
from ..forecast.pipeline.neighbours import edges_per_variable
from .arguments import GRAPH_READING

# Covariates in files of their own share these with the table; the others describe its layout.
_SHARED_OPTIONS = (
    "dayfirst",
    "yearfirst",
    "decimal",
    "encoding",
    "na_values",
    "repeats",
    "freq",
    "timezone",
)


def given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def with_plain_bounds(options: dict[str, Any]) -> dict[str, Any]:
    """argparse cannot tell `--bounds none` from no flag by None."""
    return options | {"bounds": None} if options.get("bounds") == "none" else options


def input_files(arguments: argparse.Namespace) -> list[Path | None]:
    lists = given(arguments, ["files", *KINDS]).values()
    singles = given(arguments, ["adjacency", "coordinates", "static_features", "load"]).values()
    return [*(path for paths in lists for path in paths), *singles]


def table_of(arguments: argparse.Namespace, forecaster: Forecaster | None = None) -> pd.DataFrame:
    read = read_table if forecaster is None else forecaster.read_table
    return read(arguments.files, **given(arguments, OPTION_NAMES))


def covariates_of(
    arguments: argparse.Namespace, table: pd.DataFrame, forecaster: Forecaster | None = None
) -> dict[str, Any]:
    """From files of their own, or else from other fields of the table's files."""
    found, fitted = {}, {} if forecaster is None else forecaster.fitted.covariates
    for kind in KINDS:
        files, before = (
            getattr(arguments, kind, None),
            fitted[kind].reading if kind in fitted else {},
        )
        fields = getattr(arguments, kind.replace("covariates", "field"), None)
        if not (files or fields or before.get("is_beside_table")):
            continue
        options = given(arguments, _SHARED_OPTIONS if files else OPTION_NAMES)
        options = {name: value for name, value in options.items() if name != "field"}
        frame = read_as_before(
            before | {"takes_all_fields": bool(files), "takes_categories": True},
            fitted[kind].columns if kind in fitted else [],
            files or arguments.files,
            **options,
            **({"field": fields} if fields else {}),
        )
        reading = frame.attrs[READING] | {"is_beside_table": not files}
        names = reading["options"].get("field", [])
        if len(names) == 1 and set(frame.columns) <= set(table.columns.get_level_values(-1)):
            frame = pd.concat({names[0]: frame}, axis=1)  # one field of each variable
        frame.attrs = {READING: reading}
        found[kind] = frame
    return found


def _needs(
    arguments: argparse.Namespace, names: Sequence[str], flag: str, is_given: object
) -> None:
    for name in given(arguments, names) if not is_given else ():
        raise ValueError(f"--{name.replace('_', '-')} has no effect without {flag}")


def graph_of(
    arguments: argparse.Namespace, columns: pd.Index, neighbours: Any
) -> LabelledGraph | None:
    _needs(arguments, ["edge_values", "directed"], "--adjacency", arguments.adjacency)
    _needs(arguments, ["geographic"], "--coordinates", arguments.coordinates)
    path, flags = arguments.adjacency or arguments.coordinates, list(GRAPH_READING)
    _needs(arguments, flags, "--adjacency or --coordinates", path)
    options = {GRAPH_READING[flag]: value for flag, value in given(arguments, flags).items()}
    options |= given(arguments, ["edge_values", "directed", "geographic"])
    if arguments.adjacency is not None:
        return read_graph(arguments.adjacency, columns, **options)
    if arguments.coordinates is None:
        return None
    count = edges_per_variable(neighbours or "auto", len(columns))
    if count is not None:
        options["neighbours"] = count
    return read_coordinates(arguments.coordinates, columns, **options)
