"""Reports for people and for CI. `kinds` describes each report once; the other modules render that."""
