"""The Keras models, of sets and of regression, and what they share."""
