"""Verdicts on the gaps, alone or against a baseline."""
