"""A network as linear maps and activations, the form on which local bounds are computed."""
