"""Rates by group, and the gaps between them."""
