"""The verbs. Each is a thin call of the Python API."""

import argparse
import io
import json
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

import torch_ginar

from ..checkpoints import replace_file
from ..forecast import plots
from ..forecast.forecaster import Forecaster
from ..forecast.pipeline.neighbours import edges_per_variable
from ..forecast.tables import as_csv, read_table, write_table
from ..forecast.tables.options import ReadOptions
from ..forecast.tables.reshape import listed
from .arguments import FORECASTER_OPTIONS, build_parser
from .demo import run_demo

INTERRUPTED = 130


def _given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {
        name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None
    }


def _table(arguments: argparse.Namespace) -> pd.DataFrame:
    return read_table(arguments.files, **_given(arguments, [f.name for f in fields(ReadOptions)]))


def _runtime(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "device": arguments.device,
        "backend": arguments.backend,
        "progress": not arguments.quiet,
        "cuda_graph": getattr(arguments, "cuda_graph", False),
    }


def _check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Before the work, not after it."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ValueError(f"writing {path} would overwrite another file of this command")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder, or its folder does not exist")
        taken.add(path.resolve())


def _graph(arguments: argparse.Namespace, table: pd.DataFrame) -> Any:
    if arguments.coordinates is None:
        return arguments.adjacency and read_table(arguments.adjacency)
    places = read_table(arguments.coordinates).rename(index=str, columns=str.lower)
    if unplaced := [name for name in table.columns if str(name) not in places.index]:
        raise ValueError(f"{arguments.coordinates} has no row for {listed(unplaced)}")
    degrees = [name for start in ("lat", "lon") for name in places if str(name).startswith(start)]
    is_geographic = len(degrees) == 2
    points = places.loc[table.columns.map(str), degrees if is_geographic else places.columns]
    count = edges_per_variable(arguments.neighbours or "auto", len(points))
    nearest = {} if count is None else {"neighbours": count}
    return torch_ginar.graphs.coordinate_graph(
        points, **nearest, geographic=is_geographic, sparse=True
    )


def fit(arguments: argparse.Namespace) -> int:
    _check_outputs([arguments.out], [*arguments.files, arguments.adjacency, arguments.coordinates])
    if not 0 <= arguments.holdout < 1:
        raise ValueError(f"--holdout must be at least 0 and below 1, got {arguments.holdout}")
    table, options = _table(arguments), _given(arguments, FORECASTER_OPTIONS)
    if arguments.resume:
        forecaster = Forecaster.load(arguments.out, **_runtime(arguments))
        changed = [
            name for name, value in options.items() if forecaster.arguments.get(name) != value
        ]
        if changed:
            raise ValueError(
                f"--resume keeps the saved settings, so it cannot change {listed(changed)}"
            )
    else:
        forecaster = Forecaster(
            adjacency=_graph(arguments, table), **options, **_runtime(arguments)
        )
        table = table.iloc[: len(table) - round(arguments.holdout * len(table))]
    try:
        forecaster.fit(table, checkpoint=arguments.out, resume=arguments.resume)
    except KeyboardInterrupt:
        if not forecaster.is_fitted:
            raise
        print(
            f"Stopped. {arguments.out} holds the best model so far; --resume continues.",
            file=sys.stderr,
        )
        return INTERRUPTED
    state = forecaster.fitted.state
    print(
        f"Saved {arguments.out}: epoch {state.best_epoch} of {len(state.history)}, "
        f"rows up to {forecaster.fitted.recent.index[-1]}"
    )
    return 0


def update(arguments: argparse.Namespace) -> int:
    out = arguments.out or arguments.saved
    _check_outputs([out], arguments.files)
    forecaster = Forecaster.load(arguments.saved, **_runtime(arguments))
    forecaster.update(_table(arguments), **_given(arguments, ["epochs"])).save(out)
    print(f"Saved {out}: rows up to {forecaster.fitted.recent.index[-1]}")
    return 0


def evaluate(arguments: argparse.Namespace) -> int:
    forecaster = Forecaster.load(arguments.saved, **_runtime(arguments))
    result = forecaster.evaluate(
        _table(arguments), **_given(arguments, ["hide", "seed", "batch_size"])
    )
    print(json.dumps(result.as_record(), indent=1) if arguments.json else result)
    return 0


def forecast(arguments: argparse.Namespace) -> int:
    _check_outputs(
        [arguments.out, arguments.plot, arguments.explain], [arguments.saved, *arguments.files]
    )
    forecaster = Forecaster.load(arguments.saved, **_runtime(arguments))
    history = forecaster.read_history(_table(arguments), plots.rows_shown(forecaster))
    result = forecaster.predict(history)
    if forecaster.has_intervals:
        bounds = zip(
            ("lower", "upper"), forecaster.predict_interval(history, arguments.level), strict=True
        )
        result = pd.concat(
            [result, *(bound.add_suffix(f" {side}") for side, bound in bounds)], axis=1
        )
    if arguments.plot:
        _save_figure(
            plots.plot_forecast(forecaster, history, arguments.show, arguments.level),
            arguments.plot,
        )
    if arguments.explain:
        draw = plots.plot_components if forecaster.model_name == "scnn" else plots.plot_sources
        _save_figure(
            draw(forecaster, history, arguments.show[0] if arguments.show else None),
            arguments.explain,
        )
    if arguments.out:
        write_table(result, arguments.out)
    else:
        print(as_csv(result), end="")
    return 0


def demo(arguments: argparse.Namespace) -> int:
    _check_outputs([arguments.plot], [])
    run_demo(arguments.plot, **_given(arguments, ["epochs"]), **_runtime(arguments))
    return 0


def bench(words: Sequence[str]) -> int:
    # It has a parser of its own, and loads torch's compiler, which the other verbs do without.
    from ..bench import command, options

    return command.run(options.parse(words))


def info(_: argparse.Namespace) -> int:
    print(
        f"torch_ginar {torch_ginar.__version__}, torch {torch.__version__}, "
        f"Python {sys.version.split()[0]}"
    )
    print(
        f"instruction set: {torch_ginar.instruction_set()} "
        f"(of {', '.join(torch_ginar.instruction_sets())}), "
        f"{torch.get_num_threads()} threads"
    )
    for backend in ("cpu", "cuda", "opencl", "reference"):
        print(torch_ginar.why_unavailable(backend) or f"backend '{backend}' is available")
    for index in range(torch.cuda.device_count()):
        print(f"CUDA device {index}: {torch.cuda.get_device_name(index)}")
    if "opencl" in torch_ginar.available_backends():
        for device in torch_ginar.opencl.devices():
            precision = "" if device.has_float64 else ", no float64"
            print(f"OpenCL device {device.index}: {device.name} ({device.platform}{precision})")
    return 0


def _save_figure(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower() or "png")
    replace_file(path, content.getvalue())


def _report(kind: str, message: object) -> None:
    print(f"torch-ginar: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    verbs = {verb.__name__: verb for verb in (fit, update, evaluate, forecast, demo, info)}
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            if words[:1] == ["bench"]:
                return bench(words[1:])
            arguments = build_parser().parse_args(words)
            return verbs[arguments.verb](arguments)
        except OSError as error:
            _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except (ValueError, TypeError, RuntimeError, FloatingPointError, MemoryError) as error:
            _report("error", error)
        except KeyboardInterrupt:
            return INTERRUPTED
    return 1
