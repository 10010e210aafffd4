"""Training classifiers that do better on the audits."""
