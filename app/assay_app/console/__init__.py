"""The web console: static pages that talk to /v1 with the session cookie."""
