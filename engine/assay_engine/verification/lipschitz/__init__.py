"""The global Lipschitz bound, and the certificates that it gives."""
