"""The one reader of a model's outputs. `reading.read_outputs` is its door. Nothing here imports torch."""
