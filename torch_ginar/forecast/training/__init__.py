"""Fitting a pipeline to a table, and what that leaves in a checkpoint."""
