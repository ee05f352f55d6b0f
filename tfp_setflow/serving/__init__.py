"""What the SavedModels of all areas share: requests, their checks and the warm-up file."""
