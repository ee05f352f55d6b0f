"""What `SetDensity.fit` does, with every setting chosen from the data."""
