"""Waiting for the nodes of a cluster."""

from tests.support.children import until


def wait_for_slots(executor, count):
    until(lambda: executor.slots == count, 120)
