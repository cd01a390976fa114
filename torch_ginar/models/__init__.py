"""Whole forecasting models."""

from . import published
from .ginar import GinAR
from .scnn import SCNN

__all__ = ["SCNN", "GinAR", "published"]
