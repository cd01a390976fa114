"""The largest jobs that the forecaster takes on, checked before any work starts."""

MAX_VARIABLES = 100_000
MAX_DENSE_VARIABLES = 5_000  # time per window, and the graphs' memory, grow with its square
MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000  # training holds a few float64 copies of the table
MAX_BATCH_CELLS = 20_000_000  # each takes about a kilobyte in a training step
MAX_FILE_BYTES = 1_000_000_000  # once expanded
MAX_TEXT_CELLS = 100_000_000


def _check(count: int, limit: int, what: str, advice: str = "") -> None:
    if count > limit:
        raise ValueError(f"there are {count:,} {what}; the limit is {limit:,}{advice}")


def check_cells(cells: int) -> None:
    _check(cells, MAX_CELLS, "cells (rows x variables)")


def check_table(rows: int, variables: int) -> None:
    _check(variables, MAX_VARIABLES, "variables")
    _check(rows, MAX_ROWS, "rows")
    check_cells(rows * variables)


def check_dense(variables: int) -> None:
    _check(variables, MAX_DENSE_VARIABLES, "variables", " with neighbours='all'. Give a count")


def check_file(size: int, what: str = "bytes") -> None:
    _check(size, MAX_FILE_BYTES, what)


def check_text(lines: int, columns: int) -> None:
    _check(lines * columns, MAX_TEXT_CELLS, "cells of text", ". Parquet may hold more")


def check_batch(batch_size: int, window: int, variables: int) -> None:
    what = "cells in a batch (batch_size x (input_len + horizon) x variables)"
    _check(batch_size * window * variables, MAX_BATCH_CELLS, what, ". Lower batch_size")
