"""Fitting the data to the model, and the threat model."""
