"""The robustness job: proofs and attacks over a curve of radii."""
