"""Proofs that no perturbation in a region changes a prediction."""
