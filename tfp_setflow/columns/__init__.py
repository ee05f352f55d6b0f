"""What a table's columns are, and how their values become the numbers that a model reads."""
