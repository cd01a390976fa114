"""`torch-ginar check`: compares every kernel with float64, on the machine where it will run."""
