"""Settings, tables, job state and blobs."""
