"""How many files and sockets this process may have open."""

import contextlib
import sys

_WANTED = 16_384
_ON_WINDOWS = 1024  # It has no such limit, but its `select` takes 512 sockets.


def raise_limit() -> int:
    """Raise the limit as far as is allowed and of use, and return it."""
    if sys.platform == "win32":
        return _ON_WINDOWS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= _WANTED:
        return _WANTED
    wanted = _WANTED if hard == resource.RLIM_INFINITY else min(_WANTED, hard)
    with contextlib.suppress(ValueError, OSError):  # macOS allows less than it states.
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
