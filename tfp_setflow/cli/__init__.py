"""What the commands share: their flags, and how they start and end. Importing it does not load TensorFlow."""
