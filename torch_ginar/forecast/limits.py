"""The largest jobs that the forecaster takes on, checked before any work starts."""

MAX_VARIABLES = 5_000  # time per window, and the graphs' memory, grow with its square
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000  # training holds a few float64 copies of the table
MAX_BATCH_CELLS = 20_000_000  # each takes about a kilobyte in a training step


def check_table(rows: int, variables: int) -> None:
    for count, limit, what in (
        (variables, MAX_VARIABLES, "variables"),
        (rows, MAX_ROWS, "rows"),
        (rows * variables, MAX_CELLS, "cells (rows x variables)"),
    ):
        if count > limit:
            raise ValueError(f"the table has {count:,} {what}; the limit is {limit:,}")


def check_batch(batch_size: int, window: int, variables: int) -> None:
    cells = batch_size * window * variables
    if cells > MAX_BATCH_CELLS:
        raise ValueError(
            f"batch_size x (input_len + horizon) x variables is {cells:,}; the limit is "
            f"{MAX_BATCH_CELLS:,}. Lower batch_size or input_len"
        )
