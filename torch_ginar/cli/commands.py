"""The verbs. Each is a thin call of the Python API."""

import argparse
import functools
import json
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import torch_ginar

from .._files import is_stream
from ..data import write_table
from ..data.names import listed
from ..data.static_features import read_static_features, standardised_features
from ..data.writing import as_csv
from ..forecast import ConflictError, Forecaster, plots
from ..forecast.evaluation.backtesting import by_fold
from ..forecast.training.trainer import rank_and_world
from .arguments import FORECASTER_OPTIONS, Unasked, build_parser
from .demo import run_demo
from .imputing import impute
from .outputs import check_outputs, check_tables, save_figure, unfinished_path, write_long
from .reading import covariates_of, given, graph_of, input_files, table_of, with_plain_bounds

INTERRUPTED = 130


def _loaded(arguments: argparse.Namespace, path: Path | None = None) -> Forecaster:
    options = _runtime(arguments) | given(arguments, ["outliers"])
    return Forecaster.load(path or arguments.saved, **options)


def _runtime(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "device": arguments.device,
        "backend": arguments.backend,
        "progress": not arguments.quiet,
        "cuda_graph": getattr(arguments, "cuda_graph", False),
    }


def _has_features(forecaster: Forecaster, path: Path) -> bool:
    """Whether it was fitted with the static features in that file."""
    columns, saved = forecaster.fitted.columns, forecaster.config.static_features
    now = standardised_features(read_static_features(path, columns), columns)
    if saved is None:
        return False
    before = standardised_features(saved, columns)
    return now.columns.equals(before.columns) and np.allclose(now, before, atol=1e-5)


def _resumed(arguments: argparse.Namespace, options: dict[str, Any]) -> Forecaster:
    aside = unfinished_path(arguments.out)
    forecaster = Forecaster.load(aside if aside.exists() else arguments.out, **_runtime(arguments))
    changed = [
        name for name, value in options.items() if forecaster.config.arguments.get(name) != value
    ]
    columns, saved = forecaster.fitted.columns, forecaster.fitted.graph
    graph = graph_of(arguments, columns, forecaster.config.neighbours)
    if graph is not None and forecaster.fitted.digest is not None:  # older files cannot tell
        changed += [] if saved is not None and graph.equals(saved) else ["the graph"]
    if arguments.static_features is not None and not _has_features(
        forecaster, arguments.static_features
    ):
        changed.append("the static features")
    if changed:
        raise ValueError(
            f"--resume keeps the saved settings, so it cannot change {listed(changed)}"
        )
    return forecaster


def fit(arguments: argparse.Namespace) -> int:
    out, aside = arguments.out, unfinished_path(arguments.out)
    check_outputs([], input_files(arguments), models=[out, aside] if not is_stream(out) else [])
    if not 0 <= arguments.holdout < 1:
        raise ValueError(f"--holdout must be at least 0 and below 1, got {arguments.holdout}")
    options = given(arguments, [*FORECASTER_OPTIONS, "outliers"])
    if names := getattr(arguments, "changes_of", None):
        if "changes" in options:
            raise ValueError("give either --changes-of or --changes")
        options["changes"] = names
    options = with_plain_bounds(options)
    if arguments.resume:
        forecaster = _resumed(arguments, options)
        table = table_of(arguments, forecaster)
    else:
        table = table_of(arguments)
        graph = graph_of(arguments, table.columns, options.get("neighbours"))
        if arguments.static_features is not None:
            options["static_features"] = read_static_features(
                arguments.static_features, table.columns
            )
        forecaster = Forecaster(adjacency=graph, **options, **_runtime(arguments))
    covariates = covariates_of(arguments, table, forecaster if arguments.resume else None)
    table = table.iloc[: len(table) - round(arguments.holdout * len(table))]
    # A model that is there stays until its successor is whole.
    is_replacing = aside.exists() or (out.is_file() and out.stat().st_size and not arguments.resume)
    checkpoint = aside if is_replacing and not is_stream(out) else out
    said = sys.stderr if is_stream(out) else sys.stdout
    try:
        forecaster.fit(
            table,
            **covariates,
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
    check_outputs([], input_files(arguments), models=[arguments.out])
    while True:
        forecaster = _loaded(arguments)
        table = table_of(arguments, forecaster)
        options = given(arguments, ["epochs", "add_variables"]) | covariates_of(
            arguments, table, forecaster
        )
        outcome = forecaster.update(table, **options).last_update
        if (
            outcome is None
            and forecaster.fitted.waiting is None
            and out.resolve() == arguments.saved.resolve()
        ):
            print(f"{out} is unchanged")
            return 0
        with suppress(ConflictError):  # another update was faster, so this one builds on it
            forecaster.save(out)
            saved = f"Saved {out}: rows up to {forecaster.fitted.recent.index[-1]}"
            print(
                *filter(None, (outcome, saved)),
                sep="\n",
                file=sys.stderr if is_stream(out) else None,
            )
            return 0


def _testing(
    arguments: argparse.Namespace, forecaster: Forecaster, table: pd.DataFrame
) -> dict[str, Any]:
    """The options that evaluate and backtest share."""
    if arguments.seed is not None and arguments.hide is None:
        raise ValueError("--seed has no effect without --hide")
    options = given(arguments, ["hide", "seed", "level"])
    if "level" in options and not forecaster.has_intervals:
        raise ValueError("--level needs a model with intervals; fit this one again")
    if names := getattr(arguments, "hide_variable", None):
        options["hide"] = names
    return options | covariates_of(arguments, table, forecaster)


def evaluate(arguments: argparse.Namespace) -> int:
    forecaster = _loaded(arguments)
    table = table_of(arguments, forecaster)
    options = _testing(arguments, forecaster, table) | given(arguments, ["batch_size"])
    result = forecaster.evaluate(table, **options)
    print(json.dumps(result.as_record(), indent=1) if arguments.json else result)
    return 0


def backtest(arguments: argparse.Namespace) -> int:
    check_tables(arguments.out)
    check_outputs([arguments.out, arguments.plot], [arguments.saved, *input_files(arguments)])
    if arguments.show and not arguments.plot:
        raise ValueError("--show has no effect without --plot")
    forecaster = _loaded(arguments)
    table = table_of(arguments, forecaster)
    options = _testing(arguments, forecaster, table) | given(
        arguments, ["folds", "refit", "stride"]
    )
    result = forecaster.backtest(table, **options)
    if arguments.out:
        write_long(result, arguments.out)
    if arguments.plot:
        save_figure(plots.plot_backtest(result, arguments.show), arguments.plot)
    said = sys.stderr if arguments.out and is_stream(arguments.out) else None
    print(by_fold(result).to_string(float_format="{:.4g}".format), file=said)
    return 0


def forecast(arguments: argparse.Namespace) -> int:
    check_tables(arguments.out)
    outputs = [arguments.out, arguments.plot, arguments.explain]
    check_outputs(outputs, [arguments.saved, *input_files(arguments)])
    if arguments.show and not (arguments.plot or arguments.explain):
        raise ValueError("--show has no effect without --plot or --explain")
    forecaster = _loaded(arguments)
    table = table_of(arguments, forecaster)
    covariates = covariates_of(arguments, table, forecaster)
    if "future_covariates" in covariates:  # their rows may be the table's own last ones
        table = table.loc[: table.last_valid_index()]
    history = forecaster.read_history(table, plots.rows_shown(forecaster), **covariates)
    result = forecaster.predict(history)
    if getattr(forecaster.model, "probabilistic", False) or not isinstance(
        arguments.level, Unasked
    ):
        bounds = zip(
            ("lower", "upper"), forecaster.predict_interval(history, arguments.level), strict=True
        )
        level = result.columns.nlevels - 1
        named = (bound.rename(columns=f"{{}} {side}".format, level=level) for side, bound in bounds)
        result = pd.concat([result, *named], axis=1)
    if arguments.plot:
        save_figure(
            plots.plot_forecast(forecaster, history, arguments.show, arguments.level),
            arguments.plot,
        )
    if arguments.explain:
        draw = plots.plot_components if forecaster.config.model == "scnn" else plots.plot_sources
        save_figure(
            draw(forecaster, history, arguments.show[0] if arguments.show else None),
            arguments.explain,
        )
    if arguments.out:
        write_table(result, arguments.out)
    else:
        print(as_csv(result), end="")
    return 0


def export(arguments: argparse.Namespace) -> int:
    out = arguments.out or arguments.saved.with_suffix(".onnx")
    check_outputs([out], [arguments.saved])
    Forecaster.load(arguments.saved).export(out, **given(arguments, ["level"]))
    print(f"Saved {out}", file=sys.stderr if is_stream(out) else None)
    return 0


def demo(arguments: argparse.Namespace) -> int:
    check_outputs([arguments.plot], [])
    run_demo(arguments.plot, **given(arguments, ["epochs"]), **_runtime(arguments))
    return 0


def bench(words: Sequence[str]) -> int:
    # It has a parser of its own, and loads torch's compiler, which the other verbs do without.
    from ..bench import command, options

    return command.run(options.parse(words))


def check(words: Sequence[str]) -> int:
    from ..check import command

    return command.run(words)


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


def _report(kind: str, message: object) -> None:
    print(f"torch-ginar: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    verbs = {
        verb.__name__: verb
        for verb in (fit, update, evaluate, backtest, forecast, impute, export, demo, info)
    }
    with warnings.catch_warnings():
        once = functools.cache(functools.partial(_report, "warning"))
        warnings.showwarning = lambda message, *_, **__: once(str(message))
        try:
            if words[:1] == ["bench"]:
                return bench(words[1:])
            if words[:1] == ["check"]:
                return check(words[1:])
            arguments = build_parser().parse_args(words)
            return verbs[arguments.verb](arguments)
        except OSError as error:
            _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except (ValueError, TypeError, RuntimeError, FloatingPointError, MemoryError) as error:
            _report("error", error)
        except KeyboardInterrupt:
            return INTERRUPTED
    return 1
