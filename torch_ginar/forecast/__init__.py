"""From a user's table to a forecast.

Each folder uses only those before it: pipeline, learning, report. The modules beside
them carry out `Forecaster`'s methods.
"""

from ..data import read_table, write_table
from ..data.graph_files import read_coordinates, read_graph
from .forecaster import ConflictError, Forecaster
from .imputer import Imputer
from .learning.updating import Update
from .report.evaluation import Evaluation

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
