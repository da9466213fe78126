"""Connects this process to a Ray cluster."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from executors.cluster.head import private_head, private_settings
from executors.cluster.requirements import AddressError, ClusterError

LOCAL = "local"
_AUTO = "auto"
_PROBE_SECONDS = 5


@contextlib.contextmanager
def connect(address: str) -> Iterator[str]:
    """Joins the cluster at ``HOST:PORT`` or ``auto``, or starts a private one for ``local``.

    A connection that the caller has made with ``ray.init`` is used instead, and stays open.

    Yields:
        The address at which other processes can join.
    """
    if address.startswith("ray://"):
        raise AddressError(
            f"--ray {address} is for Ray Client, which would send every trial through the head: "
            f"run the command on a node with --ray {_AUTO}, by `ssh` or by `ray job submit`"
        )
    with contextlib.ExitStack() as stack:
        if address == LOCAL:  # Ray reads these when it is imported.
            stack.enter_context(_environment(private_settings()))
        import ray

        if not ray.is_initialized():
            found = stack.enter_context(private_head()) if address == LOCAL else address
            if found != _AUTO:
                _probe(found)
            stack.callback(ray.shutdown)
            on_sigterm = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(found, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise ClusterError(f"cannot join the Ray cluster at {address}: {error}") from None
            if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own would exit with no export.
        yield ray.get_runtime_context().gcs_address


def cluster_cpus() -> int:
    """Counts the CPUs that the connected cluster has now."""
    import ray

    return int(ray.cluster_resources().get("CPU", 0))


def _probe(address: str) -> None:
    """Refuses at once an address that Ray would keep trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), _PROBE_SECONDS).close()
    except ValueError:
        raise AddressError(
            f"--ray {address!r} is not an address: write HOST:PORT, {_AUTO} or {LOCAL}"
        ) from None
    except OSError as error:
        raise ClusterError(
            f"no Ray cluster answers at {address} ({error}): start one, or use --ray {LOCAL}"
        ) from None


@contextlib.contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(earlier)
