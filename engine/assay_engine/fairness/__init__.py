"""The fairness audit: rates by group, gaps with intervals, and gates decided on them."""
