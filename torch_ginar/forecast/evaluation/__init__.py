"""Judging and explaining a fitted model."""
