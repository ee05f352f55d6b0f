"""Training by Keras's `fit`: the callbacks, the schedule, the checkpoint and the machines. It imports no model."""
