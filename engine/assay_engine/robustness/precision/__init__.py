"""Allows for the file's floating-point arithmetic in certificates."""
