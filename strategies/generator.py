"""Tells one state of the code generator from another."""

import hashlib
from functools import cache
from pathlib import Path

import search_spaces
import strategies


@cache
def generator_digest() -> str:
    """Digests all the source that has a say in which code a config comes to."""
    digest = hashlib.sha256()
    for package in (search_spaces, strategies):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
