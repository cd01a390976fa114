"""Whole forecasting models."""

from .ginar import GinAR

__all__ = ["GinAR"]
