"""The verb `impute`."""

import argparse
import sys

from .._files import is_stream
from ..data import read_table, write_table
from ..data.names import listed
from ..data.options import OPTION_NAMES
from ..data.writing import as_csv
from ..forecast import plots
from ..forecast.imputer import Imputer
from .arguments import IMPUTER_OPTIONS
from .outputs import check_outputs, check_tables, long_csv, save_figure, write_long
from .reading import given, graph_of, input_files, with_plain_bounds


def impute(arguments: argparse.Namespace) -> int:
    listing = None if arguments.suspects is True else arguments.suspects
    check_tables(arguments.out, listing)
    check_outputs(
        [arguments.out, arguments.plot, listing], input_files(arguments), [arguments.save]
    )
    if arguments.strictness is not None and not arguments.suspects:
        raise ValueError("--strictness has no effect without --suspects")
    if arguments.show and not arguments.plot:
        raise ValueError("--show has no effect without --plot")
    options, reading = (
        with_plain_bounds(given(arguments, IMPUTER_OPTIONS)),
        given(arguments, OPTION_NAMES),
    )
    runtime = {
        "device": arguments.device,
        "backend": arguments.backend,
        "progress": not arguments.quiet,
    }
    if arguments.load:
        graph_flags = ["adjacency", "coordinates", "edge_values", "directed", "geographic"]
        if unused := options | given(arguments, graph_flags):
            raise ValueError(f"--load fits nothing, so it cannot change {listed(unused)}")
        imputer = Imputer.load(arguments.load, **runtime)
        table = imputer.read_table(arguments.files, **reading)
    else:
        table = read_table(arguments.files, **reading)
        graph = graph_of(arguments, table.columns, Imputer(**options).config.neighbours)
        imputer = Imputer(adjacency=graph, **options, **runtime).fit(table)
    if arguments.save:
        imputer.save(arguments.save)
    filled = imputer.transform(table, add_rows=arguments.add_rows)
    if arguments.out:
        write_table(filled, arguments.out)
        count = filled.count().sum() - table.count().sum()
        is_busy = is_stream(arguments.out) or arguments.suspects is True
        print(
            f"Saved {arguments.out}: {count:,} values filled", file=sys.stderr if is_busy else None
        )
    elif not arguments.suspects:
        print(as_csv(filled), end="")
    suspects = None
    if arguments.suspects:
        suspects = imputer.suspects(table, **given(arguments, ["strictness"]))
        if listing:
            write_long(suspects, listing)
        else:
            print(long_csv(suspects), end="")
    if arguments.plot:
        save_figure(plots.plot_filled(table, filled, arguments.show, suspects), arguments.plot)
    return 0
