"""Long training runs: the time budget, the best weights and resuming."""
