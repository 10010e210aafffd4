"""Which sources form the majority, and the calibrated verdict on the rest."""
