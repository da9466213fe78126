"""Failures of a cluster, as opposed to failures of the work."""


class ClusterError(Exception):
    """The cluster cannot be reached, or cannot do the work. The message says why."""


class AddressError(ClusterError):
    """What the user gave for a cluster's address is none."""
