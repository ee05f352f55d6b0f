"""Sets of numbers: the Set Flow model, its fitting, its answers and its signatures."""
