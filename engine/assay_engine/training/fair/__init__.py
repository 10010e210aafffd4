"""Training a fair classifier on a table."""
