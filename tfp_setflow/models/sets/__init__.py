"""The model of sets: its presets, its inputs and what it can infer."""
