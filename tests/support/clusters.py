"""Waiting for the nodes of a cluster."""

import time


def wait_for_slots(executor, count):
    end = time.monotonic() + 120
    while executor.slots != count:
        assert time.monotonic() < end
        time.sleep(0.1)
