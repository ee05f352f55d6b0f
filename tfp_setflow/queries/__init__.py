"""What a fitted model can answer besides densities and samples."""
