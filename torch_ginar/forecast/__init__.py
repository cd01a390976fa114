"""From a user's table to a forecast.

Each folder uses only those before it: tables, time, pipeline, learning, report. The modules beside
them carry out `Forecaster`'s methods.
"""

from typing import TYPE_CHECKING

from .forecaster import ConflictError, Forecaster
from .imputer import Imputer
from .learning.updating import Update
from .report.evaluation import Evaluation
from .tables import read_table, write_table
from .tables.graph_files import read_coordinates, read_graph

if not TYPE_CHECKING:  # so that a type checker still catches a misspelt name
    from ._former_paths import former_module as __getattr__  # noqa: F401

__all__ = [
    "ConflictError",
    "Evaluation",
    "Forecaster",
    "Imputer",
    "Update",
    "read_coordinates",
    "read_graph",
    "read_table",
    "write_table",
]
