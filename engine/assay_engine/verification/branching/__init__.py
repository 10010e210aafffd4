"""Branch and bound: complete verification of what the bounds leave open."""
