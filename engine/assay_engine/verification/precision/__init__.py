"""What a file's own arithmetic can do inside a ball: overflow, and rounding that grows."""

PROOF_SLACK = 8
"""A proof keeps this many times the largest error seen: both logits of a gap may err, and by more than in a
sample."""
