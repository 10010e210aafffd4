"""Requests and reports: the vocabulary that the client, the service and the engine share."""
