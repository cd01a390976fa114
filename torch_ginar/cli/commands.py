"""The verbs. Each is a thin call of the Python API."""

import argparse
import functools
import io
import json
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

import torch_ginar

from .._files import is_stream, replace_file
from ..forecast import plots
from ..forecast.forecaster import ConflictError, Forecaster
from ..forecast.learning.trainer import rank_and_world
from ..forecast.pipeline.neighbours import edges_per_variable
from ..forecast.tables import as_csv, read_table, write_table
from ..forecast.tables.graph_files import read_coordinates, read_graph
from ..forecast.tables.labelled_graph import LabelledGraph
from ..forecast.tables.names import listed
from ..forecast.tables.options import OPTION_NAMES
from .arguments import FORECASTER_OPTIONS, Unasked, build_parser
from .demo import run_demo
from .outputs import check_outputs, unfinished_path

INTERRUPTED = 130


def _given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _table(arguments: argparse.Namespace, forecaster: Forecaster | None = None) -> pd.DataFrame:
    read = read_table if forecaster is None else forecaster.read_table
    return read(arguments.files, **_given(arguments, OPTION_NAMES))


def _loaded(arguments: argparse.Namespace, path: Path | None = None) -> Forecaster:
    options = _runtime(arguments) | _given(arguments, ["outliers"])
    return Forecaster.load(path or arguments.saved, **options)


def _needs(
    arguments: argparse.Namespace, names: Sequence[str], flag: str, is_given: object
) -> None:
    for name in _given(arguments, names) if not is_given else ():
        raise ValueError(f"--{name.replace('_', '-')} has no effect without {flag}")


def _runtime(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "device": arguments.device,
        "backend": arguments.backend,
        "progress": not arguments.quiet,
        "cuda_graph": getattr(arguments, "cuda_graph", False),
    }


def _graph(
    arguments: argparse.Namespace, columns: pd.Index, neighbours: Any
) -> LabelledGraph | None:
    _needs(arguments, ["edge_values", "directed"], "--adjacency", arguments.adjacency)
    _needs(arguments, ["geographic"], "--coordinates", arguments.coordinates)
    if arguments.adjacency is not None:
        return read_graph(
            arguments.adjacency, columns, **_given(arguments, ["edge_values", "directed"])
        )
    if arguments.coordinates is None:
        return None
    count = edges_per_variable(neighbours or "auto", len(columns))
    options = _given(arguments, ["geographic"])
    if count is not None:
        options["neighbours"] = count
    return read_coordinates(arguments.coordinates, columns, **options)


def _resumed(arguments: argparse.Namespace, options: dict[str, Any]) -> Forecaster:
    aside = unfinished_path(arguments.out)
    forecaster = Forecaster.load(aside if aside.exists() else arguments.out, **_runtime(arguments))
    changed = [name for name, value in options.items() if forecaster.arguments.get(name) != value]
    columns, saved = forecaster.fitted.columns, forecaster.fitted.graph
    graph = _graph(arguments, columns, forecaster.neighbours)
    if graph is not None and forecaster.fitted.digest is not None:  # older files cannot tell
        changed += [] if saved is not None and graph.equals(saved) else ["the graph"]
    if changed:
        raise ValueError(
            f"--resume keeps the saved settings, so it cannot change {listed(changed)}"
        )
    return forecaster


def fit(arguments: argparse.Namespace) -> int:
    out, aside = arguments.out, unfinished_path(arguments.out)
    inputs = [*arguments.files, arguments.adjacency, arguments.coordinates]
    check_outputs([], inputs, models=[out, aside] if not is_stream(out) else [])
    if not 0 <= arguments.holdout < 1:
        raise ValueError(f"--holdout must be at least 0 and below 1, got {arguments.holdout}")
    options = _given(arguments, [*FORECASTER_OPTIONS, "outliers"])
    if names := getattr(arguments, "changes_of", None):
        if "changes" in options:
            raise ValueError("give either --changes-of or --changes")
        options["changes"] = names
    if arguments.resume:
        forecaster = _resumed(arguments, options)
        table = _table(arguments, forecaster)
    else:
        table = _table(arguments)
        graph = _graph(arguments, table.columns, options.get("neighbours"))
        forecaster = Forecaster(adjacency=graph, **options, **_runtime(arguments))
    table = table.iloc[: len(table) - round(arguments.holdout * len(table))]
    # A model that is there stays until its successor is whole.
    is_replacing = aside.exists() or (out.is_file() and out.stat().st_size and not arguments.resume)
    checkpoint = aside if is_replacing and not is_stream(out) else out
    said = sys.stderr if is_stream(out) else sys.stdout
    try:
        forecaster.fit(
            table,
            checkpoint=checkpoint,
            resume=arguments.resume,
            report=functools.partial(print, file=said, flush=True),
        )
    except KeyboardInterrupt:
        if not forecaster.is_fitted:
            raise
        kept = f"{out} is as it was, and " if checkpoint is aside else ""
        print(
            f"Stopped. {kept}{checkpoint} holds the best model so far; --resume continues.",
            file=sys.stderr,
        )
        return INTERRUPTED
    if checkpoint is aside:
        forecaster.save(out)
        if rank_and_world()[0] == 0:
            aside.unlink()
    state = forecaster.fitted.state
    print(
        f"Saved {out}: epoch {state.best_epoch} of {len(state.history)}, "
        f"rows up to {forecaster.fitted.recent.index[-1]}",
        file=said,
    )
    return 0


def update(arguments: argparse.Namespace) -> int:
    out = arguments.out or arguments.saved
    check_outputs([], arguments.files, models=[arguments.out])
    while True:
        forecaster = _loaded(arguments)
        before = forecaster.fitted
        forecaster.update(_table(arguments, forecaster), **_given(arguments, ["epochs"]))
        if forecaster.fitted is before and out.resolve() == arguments.saved.resolve():
            print(f"{out} is unchanged")
            return 0
        with suppress(ConflictError):  # another update was faster, so this one builds on it
            forecaster.save(out)
            print(f"Saved {out}: rows up to {forecaster.fitted.recent.index[-1]}")
            return 0


def evaluate(arguments: argparse.Namespace) -> int:
    if arguments.seed is not None and arguments.hide is None:
        warnings.warn("--seed has no effect without --hide", stacklevel=1)
    forecaster = _loaded(arguments)
    result = forecaster.evaluate(
        _table(arguments, forecaster), **_given(arguments, ["hide", "seed", "batch_size"])
    )
    print(json.dumps(result.as_record(), indent=1) if arguments.json else result)
    return 0


def forecast(arguments: argparse.Namespace) -> int:
    check_outputs(
        [arguments.out, arguments.plot, arguments.explain], [arguments.saved, *arguments.files]
    )
    forecaster = _loaded(arguments)
    if arguments.show and not (arguments.plot or arguments.explain):
        warnings.warn("--show has no effect without --plot or --explain", stacklevel=1)
    history = forecaster.read_history(_table(arguments, forecaster), plots.rows_shown(forecaster))
    result = forecaster.predict(history)
    if forecaster.has_intervals or not isinstance(arguments.level, Unasked):
        bounds = zip(
            ("lower", "upper"), forecaster.predict_interval(history, arguments.level), strict=True
        )
        result = pd.concat(
            [
                result,
                *(
                    bound.rename(
                        columns=f"{{}} {side}".format,
                        level=-1 if bound.columns.nlevels > 1 else None,
                    )
                    for side, bound in bounds
                ),
            ],
            axis=1,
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
    check_outputs([arguments.plot], [])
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
        once = functools.cache(functools.partial(_report, "warning"))
        warnings.showwarning = lambda message, *_, **__: once(str(message))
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
