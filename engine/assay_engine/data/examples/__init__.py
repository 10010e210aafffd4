"""Labelled examples for a network: from arrays, a folder of images or a table of numbers."""
