"""From a table and a model to groups, labels, decisions and scores."""
