"""Requests and reports: the vocabulary that the client, the service and the engine share."""

DESCRIBED = True
"""Whether each field's docstring becomes its description. pydantic takes a tenth of a second to find them,
so a process that will show no help turns this off before it imports a schema."""
