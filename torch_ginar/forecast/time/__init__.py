"""What a table's index means: when its rows are due, and at what period they repeat."""
