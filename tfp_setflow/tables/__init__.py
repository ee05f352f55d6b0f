"""Tables of sets: their model, its fitting, its answers and its signatures."""
