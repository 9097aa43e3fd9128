"""Classifying errors of the disk or the network behind a store."""

import errno

_TRANSIENT_CODES = {"EAGAIN", "EBUSY", "EIO", "EREMOTEIO", "ESTALE", "ENETDOWN", "ENETUNREACH", "EHOSTUNREACH"}
# Compared by name, because s3fs propagates botocore's classes, and botocore is optional.
_TRANSIENT_CLASS_NAMES = {"ConnectionError", "HTTPClientError", "TimeoutError"}


def is_transient_error(error: object) -> bool:
    """Return whether a retry can succeed. It cannot after invalid input, a bug or a full disk."""
    if _TRANSIENT_CLASS_NAMES & {cls.__name__ for cls in type(error).__mro__}:
        return True
    return isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _TRANSIENT_CODES
