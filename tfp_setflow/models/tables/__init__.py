"""The model of a table whose rows belong to sets."""
