"""What the Keras models of all areas share: their base class, their architectures and their files."""
