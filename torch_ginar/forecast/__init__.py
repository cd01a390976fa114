"""From a user's table to a forecast.

Each of these uses only those before it: records, pipeline, config, training, evaluation,
estimator, and then the Forecaster and the Imputer.
"""

from ..data import read_table, write_table
from ..data.graph_files import read_coordinates, read_graph
from .estimator import ConflictError
from .evaluation.results import Evaluation
from .forecaster import Forecaster
from .imputer import Imputer
from .training.updating import Update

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
