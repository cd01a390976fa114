"""Evaluating and explaining a fitted model."""
