"""The models of targets given features."""
