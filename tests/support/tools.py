"""What a test does without a system program that it needs."""

import os
from typing import NoReturn

import pytest

TOOLS_ARE_REQUIRED = bool(os.environ.get("TUNER_TEST_REQUIRE_TOOLS"))
"""Set by ``.ci/run`` where it has installed them."""


def missing_tool(name: str) -> NoReturn:
    if TOOLS_ARE_REQUIRED:
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"{name} is not installed")
