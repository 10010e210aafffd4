"""Which sources of a training set to trust."""
