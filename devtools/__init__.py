"""Tools for working on torch_ginar. They run from a checkout, and are not installed."""
