"""Readers, generators and the evaluation protocol for point clouds."""
