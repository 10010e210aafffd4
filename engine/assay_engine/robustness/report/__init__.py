"""Counts, verdicts and artefacts."""
