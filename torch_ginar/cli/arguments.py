"""The command line's verbs and flags."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

_YES_OR_NO = argparse.BooleanOptionalAction


def neighbours(text: str) -> int | str:
    return text.lower() if text.lower() in ("auto", "all") else int(text)


def bounds(text: str) -> Any:
    if text.lower() in ("auto", "none"):
        return text.lower()
    low, high = (float(end) if end.strip() else None for end in text.split(","))
    return [low, high]


_TRAINING: dict[str, dict[str, Any]] = {
    "model": {
        "choices": ["ginar", "scnn"],
        "help": "ginar (default) for missing variables, scnn for cycles",
    },
    "input_len": {"type": int, "help": "rows of history (default: chosen from the table's cycles)"},
    "horizon": {"type": int, "help": "rows to forecast (default: 12)"},
    "epochs": {"type": int, "help": "default: by the table's length"},
    "patience": {"type": int, "help": "epochs without improvement before stopping"},
    "batch_size": {"type": int},
    "learning_rate": {"type": float},
    "seed": {"type": int},
    "channels": {"type": int},
    "layers": {"type": int},
    "neighbours": {
        "type": neighbours,
        "metavar": "COUNT",
        "help": "edges into each variable, or 'all' (default 'auto': 32 above 500 variables)",
    },
    "patch": {"type": int, "help": "ginar: rows folded into one step (default: by --input-len)"},
    "changes": {"action": _YES_OR_NO, "help": "model changes, as for prices (default: detected)"},
    "closures": {
        "action": _YES_OR_NO,
        "help": "hours and days that never have rows are closed, not missing (default: yes)",
    },
    "bounds": {
        "type": bounds,
        "metavar": "LOW,HIGH",
        "help": "such as 0,100 or 0, or none (default 'auto': not below 0 if values pile up there)",
    },
    "profile": {
        "action": _YES_OR_NO,
        "help": "use each variable's usual week (default: if it helps)",
    },
    "weighting": {"choices": ["auto", "spread", "equal"], "help": "of the variables in the loss"},
    "bare": {"action": _YES_OR_NO, "help": "the model alone, without intervals"},
    "cycle": {"type": int, "help": "scnn: rows per cycle (default: estimated)"},
    "probabilistic": {"action": _YES_OR_NO, "help": "scnn: train on a Gaussian likelihood"},
    "regulariser": {"action": _YES_OR_NO, "help": "scnn: add the structural regulariser"},
}
FORECASTER_OPTIONS = list(_TRAINING)

_OUTLIERS: dict[str, Any] = {
    "choices": ["drop", "keep"],
    "help": "markers and lone spikes far outside their range (default: drop, with a warning)",
}
_IMPUTING: dict[str, dict[str, Any]] = {
    "window": {"type": int, "help": "rows that the model sees at once (default: 36)"},
    "neighbours": {"type": int, "help": "variables that each one listens to (default: 16)"},
    **{
        name: _TRAINING[name]
        for name in (
            "epochs",
            "batch_size",
            "learning_rate",
            "seed",
            "channels",
            "changes",
            "closures",
            "bounds",
        )
    },
    "outliers": _OUTLIERS,
}
IMPUTER_OPTIONS = list(_IMPUTING)

_READING: dict[str, dict[str, Any]] = {
    "time": {"metavar": "COLUMN", "help": "the column of times"},
    "variable": {
        "metavar": "COLUMN",
        "action": "append",
        "help": "in a long table, the column of names; twice for two keys",
    },
    "field": {
        "action": "append",
        "help": "the values to read: a column (bars: close), or an .npz feature; repeatable",
    },
    "na_values": {
        "metavar": "TEXT",
        "action": "append",
        "help": "a number or word that means missing, such as -9999; repeatable",
    },
    "freq": {"help": "the time step, such as 10min, h, B or MS; readings in one step are averaged"},
    "timezone": {"metavar": "ZONE", "help": "such as Europe/Berlin"},
    "transpose": {"action": _YES_OR_NO, "help": "the times run across the columns"},
    "per_file": {"action": _YES_OR_NO, "help": "each file is another sensor"},
    "sheet": {"metavar": "NAME", "help": "which table of an .xlsx, .h5, .npz or .zip file"},
    "skip_rows": {"type": int, "metavar": "COUNT", "help": "lines to pass over at the top"},
    "skip_footer": {"type": int, "metavar": "COUNT", "help": "and at the end"},
    "dayfirst": {"action": _YES_OR_NO, "help": "01/02/2024 is the first of February"},
    "yearfirst": {"action": _YES_OR_NO, "help": "24/05/10 is in 2024"},
    "decimal": {"metavar": "MARK", "choices": [".", ","], "help": "the decimal mark"},
    "separator": {"type": lambda text: text.replace("\\t", "\t")},
    "encoding": {"help": "if not UTF-8, UTF-16 or Windows-1252"},
    "header": {"action": _YES_OR_NO, "help": "the first row holds names"},
    "repeats": {
        "choices": ["first", "last", "mean"],
        "help": "what to keep of repeated timestamps",
    },
}

_FILES = {"metavar": "FILE", "type": Path, "action": "append"}
_FIELDS = {"metavar": "NAME", "action": "append"}
_COVARIATES: dict[str, dict[str, Any]] = {
    "past_covariates": _FILES | {"help": "known up to the history's end, such as volumes"},
    "future_covariates": _FILES | {"help": "known for the horizon too, such as holidays"},
    "past_field": _FIELDS | {"help": "a field of those files, or else of the table's own"},
    "future_field": _FIELDS | {"help": "the same, for future covariates"},
}

GRAPH_READING = {f"graph_{name}": name for name in ("separator", "decimal", "encoding")}
_GRAPH: dict[str, dict[str, Any]] = {
    "edge_values": {"choices": ["distance", "weight"], "help": "an edge list's third column"},
    "directed": {"action": _YES_OR_NO, "help": "a listed edge runs one way (default: both)"},
    "geographic": {"action": _YES_OR_NO, "help": "the coordinates are degrees"},
    **{
        flag: _READING[name] | {"help": f"as --{name}, for the graph's file"}
        for flag, name in GRAPH_READING.items()
    },
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


class Unasked(float):
    """A default, which a command can tell from the same number given by the user."""


def _add_flags(
    parser: argparse.ArgumentParser, title: str, flags: dict[str, dict[str, Any]]
) -> Any:
    group = parser.add_argument_group(title)
    for name, settings in flags.items():
        group.add_argument(f"--{name.replace('_', '-')}", **settings)
    return group


def _add_graph_flags(parser: argparse.ArgumentParser) -> None:
    files = parser.add_mutually_exclusive_group()
    files.add_argument(
        "--adjacency", metavar="FILE", type=Path, help="an N x N matrix, or from,to,cost rows"
    )
    files.add_argument("--coordinates", metavar="FILE", type=Path, help="a row per variable")
    _add_flags(parser, "graph", _GRAPH)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="torch-ginar", description="Forecast many series when some are missing.")
    verbs = parser.add_subparsers(dest="verb", required=True)

    def verb(
        name: str, summary: str, *, model: bool = True, files: bool = True, forecasts: bool = True
    ) -> argparse.ArgumentParser:
        added: argparse.ArgumentParser = verbs.add_parser(name, help=summary, description=summary)
        if model:
            added.add_argument("saved", metavar="MODEL", type=Path)
        if files:
            added.add_argument("files", metavar="FILE", type=Path, nargs="+")
            how = "as the model's own files were read" if model else "worked out where it is plain"
            _add_flags(added, f"reading (default: {how})", _READING).add_argument(
                "--no-time", dest="time", action="store_const", const=False, help="no column is one"
            )
        if files and forecasts:
            _add_flags(added, "covariates (each is repeatable)", _COVARIATES)
            added.add_argument("--outliers", **_OUTLIERS)
        added.add_argument(
            "--device", default="cpu", help="cpu (default), cuda, cuda:1, ocl for OpenCL, ..."
        )
        added.add_argument("--backend", choices=["cpu", "cuda", "opencl", "reference"])
        added.add_argument("--quiet", action="store_true", help="no progress bar")
        return added

    fit = verb("fit", "Train a model. Ctrl-C keeps the best one so far.", model=False)
    fit.add_argument("--out", metavar="MODEL", type=Path, required=True)
    fit.add_argument("--resume", action="store_true", help="continue the training saved in --out")
    fit.add_argument(
        "--holdout", metavar="SHARE", type=float, default=0, help="last rows to leave for evaluate"
    )
    _add_graph_flags(fit)
    fit.add_argument(
        "--static-features", metavar="FILE", type=Path, help="a header, and a row per variable"
    )
    _add_flags(fit, "training", _TRAINING).add_argument(
        "--changes-of", metavar="NAME", action="append", help="model only these as changes"
    )

    update = verb("update", "Train further on newly arrived rows.")
    update.add_argument("--out", metavar="MODEL", type=Path, help="default: replace MODEL")
    update.add_argument("--epochs", type=int)
    update.add_argument("--add-variables", action="store_true", help="take in new columns")
    for trains in (fit, update):
        trains.add_argument("--cuda-graph", action="store_true", help="replay steps as CUDA graphs")

    evaluate = verb(
        "evaluate", "Score the model, beside naive forecasts, on rows that it has not seen."
    )
    backtest = verb("backtest", "List every forecast of unseen rows beside what happened.")
    backtest.add_argument("--out", metavar="CSV", type=Path)
    backtest.add_argument("--plot", metavar="PNG", type=Path)
    backtest.add_argument("--show", metavar="NAME", action="append", help="a variable to draw")
    backtest.add_argument("--folds", type=int, help="parts to divide the rows into (default: 1)")
    backtest.add_argument("--stride", type=int, help="rows between forecasts (default: 1)")
    learning = backtest.add_mutually_exclusive_group()
    learning.add_argument(
        "--refit", action="store_const", const=True, help="fit anew before each fold"
    )
    learning.add_argument(
        "--update", dest="refit", action="store_const", const="update", help="or update"
    )
    for tests in (evaluate, backtest):
        hiding = tests.add_mutually_exclusive_group()
        hiding.add_argument(
            "--hide", metavar="SHARE", type=float, help="of the variables to withhold"
        )
        hiding.add_argument("--hide-variable", metavar="NAME", action="append", help="repeatable")
        tests.add_argument("--seed", type=int, help="chooses the hidden variables")
        tests.add_argument("--level", type=float, help="of the intervals (default: 0.9)")
    evaluate.add_argument("--batch-size", type=int)
    evaluate.add_argument("--json", action="store_true")

    forecast = verb("forecast", "Forecast the rows after the data's end.")
    forecast.add_argument("--out", metavar="CSV", type=Path, help="default: print it")
    forecast.add_argument("--plot", metavar="PNG", type=Path, help="history and forecast")
    forecast.add_argument(
        "--explain", metavar="PNG", type=Path, help="SCNN's components, or GinAR's sources"
    )
    forecast.add_argument(
        "--show", metavar="NAME", action="append", help="a variable to draw; repeatable"
    )
    forecast.add_argument(
        "--level",
        type=float,
        default=Unasked(0.9),
        help="add the bounds of an interval, such as 0.9",
    )

    impute = verb(
        "impute",
        "Fill a table's gaps, and list readings that look wrong.",
        model=False,
        forecasts=False,
    )
    impute.add_argument("--out", metavar="CSV", type=Path, help="default: print it")
    impute.add_argument("--add-rows", action="store_true", help="fill absent rows too")
    impute.add_argument("--plot", metavar="PNG", type=Path, help="what was filled")
    impute.add_argument("--show", metavar="NAME", action="append", help="a variable to draw")
    impute.add_argument(
        "--suspects",
        metavar="CSV",
        type=Path,
        nargs="?",
        const=True,
        help="list stuck, shifted and spiking readings, there or on the screen",
    )
    impute.add_argument("--strictness", type=float, help="above 1 lists fewer suspects")
    keeping = impute.add_mutually_exclusive_group()
    keeping.add_argument("--save", metavar="MODEL", type=Path, help="keep the fitted imputer")
    keeping.add_argument("--load", metavar="MODEL", type=Path, help="use one, and fit none")
    _add_graph_flags(impute)
    _add_flags(impute, "training", _IMPUTING)

    export = verbs.add_parser("export", help="Write a model as one ONNX file.")
    export.add_argument("saved", metavar="MODEL", type=Path)
    export.add_argument("--out", metavar="ONNX", type=Path, help="default: MODEL, ending in .onnx")
    export.add_argument("--level", type=float, help="of the interval (default: 0.9)")

    demo = verb(
        "demo",
        "Train on a made-up sensor network with half its sensors down.",
        model=False,
        files=False,
    )
    demo.add_argument("--plot", metavar="PNG", type=Path, default=Path("demo.png"))
    demo.add_argument("--epochs", type=int)
    verbs.add_parser("bench", help="Time the operators and models against plain PyTorch.")
    verbs.add_parser("check", help="Compare every kernel with float64 on this machine.")
    verbs.add_parser("info", help="Show versions, backends, devices and the instruction set.")
    return parser
