"""What is particular to sets that are surfaces in space."""
