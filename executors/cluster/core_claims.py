"""Gives the nodes of one machine different cores. Ray counts CPUs, but pins nothing."""

from itertools import islice
from pathlib import Path

import ray
from ray.experimental import internal_kv

from executors.processes.machine import Cores, core_quota, physical_cores, usable_cores

_BOOT = Path("/proc/sys/kernel/random/boot_id")
"""The same in all containers of a machine."""


def claim_cores(count: int) -> Cores:
    """Takes up to so many cores for this node, which keeps them for as long as it lives."""
    listed = ray.nodes()  # type: ignore[no-untyped-call]
    dead = {each["NodeID"].encode() for each in listed if not each["Alive"]}
    node, machine = ray.get_runtime_context().get_node_id().encode(), _BOOT.read_text().strip()
    keys = {core: f"lowering-tuner/{machine}/{core}/".encode() for core in physical_cores()}
    held = [core for core, key in keys.items() if _holder(key, dead)[1] == node]
    wanted = dict.fromkeys((*held, *usable_cores(), *keys))
    won = (core for core in wanted if _claim(keys[core], node, dead))
    return tuple(sorted(islice(won, min(count, core_quota() or count))))


def _holder(key: bytes, dead: set[bytes]) -> tuple[bytes, bytes | None]:
    """Follows a core's claims past those of dead nodes, to the key of the present one."""
    while (node := internal_kv._internal_kv_get(key)) in dead:
        key = key.rpartition(b"/")[0] + b"/" + node
    return key, node


def _claim(key: bytes, node: bytes, dead: set[bytes]) -> bool:
    """No entry is ever overwritten, so of two nodes that ask at once only one wins."""
    last, _ = _holder(key, dead)
    internal_kv._internal_kv_put(last, node, overwrite=False)
    return bool(internal_kv._internal_kv_get(last) == node)
