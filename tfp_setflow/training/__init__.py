"""The one training loop: its schedule, its steps, its checkpoint, its progress and its machines."""
