"""The published rules: FLEA and discrepancy weighting."""
