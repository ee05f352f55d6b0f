"""Keras layers that compute the parameters of bijectors."""
