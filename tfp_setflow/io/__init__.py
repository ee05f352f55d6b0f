"""Reads and writes tables, clouds, meshes and arrays."""
