"""Evidence and a CI verdict on robustness, data sources and fairness."""
