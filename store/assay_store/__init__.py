"""Settings, tables, job state and blobs."""

import logging

# An embedded service runs inside a user's program, and stays out of its stderr.
logging.getLogger("assay").addHandler(logging.NullHandler())
