"""What `SetDensity` does with a table of mixed columns."""
