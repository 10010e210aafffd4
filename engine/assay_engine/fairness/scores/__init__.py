"""Audits of scores: ranking, calibration and other thresholds."""
