"""Tells a full disk from a child's own failure, so that no candidate is blamed for it."""

import errno
import os

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_space(complaint: str) -> None:
    """Raises the ``OSError`` of a full disk if a child's complaint names it."""
    for code in FULL:
        if os.strerror(code) in complaint:
            raise OSError(code, os.strerror(code))
