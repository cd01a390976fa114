"""From raw values and times to raw forecasts, in tensor operations."""
