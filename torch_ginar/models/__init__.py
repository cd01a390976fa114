"""Whole forecasting models."""

from .ginar import GinAR
from .scnn import SCNN

__all__ = ["SCNN", "GinAR"]
