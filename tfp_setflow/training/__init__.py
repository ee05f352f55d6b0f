"""The one training loop, with its schedule, its steps, its checkpoint and its machines. It imports no model."""
