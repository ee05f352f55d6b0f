"""`SetDensity`, over a flow of numbers or the model of a table."""
