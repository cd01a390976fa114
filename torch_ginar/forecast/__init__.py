"""From a user's file to a forecast: tables, calendars, training, scoring and the command line."""

from .forecaster import Forecaster
from .scoring import Evaluation
from .tables import read_table, write_table

__all__ = ["Evaluation", "Forecaster", "read_table", "write_table"]
