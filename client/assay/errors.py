"""Everything that the client raises.

    AssayError
    ├── InputError               the caller can fix it (exit code 2)
    │   ├── AuthenticationError  the key is missing, wrong or revoked
    │   ├── NotFoundError        no such id in this project
    │   └── ConversionError      a live model did not convert to ONNX faithfully
    └── ServiceError             the input may be fine (exit code 3)
        ├── UnreachableError     no answer, after every retry
        ├── JobError             the job crashed, ran out of time or memory, or was cancelled
        └── StillRunningError    `wait` reached its timeout; the job goes on

A gate that fails is no error: it is a report whose `verdict` is "fail".
"""


class AssayError(Exception):
    """The base class. Its message names the cause and, where there is one, the fix."""

    exit_code = 3


class InputError(AssayError):
    """The files or options cannot be used."""

    exit_code = 2


class AuthenticationError(InputError):
    """The service did not accept the key."""


class NotFoundError(InputError):
    """The key's project holds nothing with this id."""


class ConversionError(InputError):
    """A live model has no ONNX form, or that form predicts differently."""


class ServiceError(AssayError):
    """The service could not do what was asked."""


class UnreachableError(ServiceError):
    """The service did not answer."""


class JobError(ServiceError):
    """A job ended without a report, and not because of its input."""


class StillRunningError(ServiceError):
    """The caller's time for waiting is up. The job has not been cancelled."""
