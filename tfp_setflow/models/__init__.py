"""Keras models of sets: their presets, inputs, training step and files."""
