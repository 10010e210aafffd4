"""The published rules: FLEA and the discrepancy threshold."""
