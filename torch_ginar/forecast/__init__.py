"""From a table to a forecast: calendars, scaling and training."""

from .forecaster import Forecaster

__all__ = ["Forecaster"]
