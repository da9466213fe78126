"""Gives the nodes of one machine different cores. Ray counts CPUs, but pins nothing."""

from collections.abc import Callable
from functools import cache
from itertools import islice
from pathlib import Path

import ray
from ray.experimental import internal_kv

from executors.processes.machine import Cores, core_quota, physical_cores, usable_cores

_BOOT = Path("/proc/sys/kernel/random/boot_id")
"""The same in all containers of a machine."""


def claim_cores(count: int) -> Cores:
    """Takes up to so many cores for this node, which keeps them for as long as it lives."""
    is_dead = cache(_is_dead)
    node, machine = ray.get_runtime_context().get_node_id().encode(), _BOOT.read_text().strip()
    keys = {core: f"lowering-tuner/{machine}/{core}/".encode() for core in physical_cores()}
    held = [core for core, key in keys.items() if _holder(key, is_dead)[1] == node]
    wanted = dict.fromkeys((*held, *usable_cores(), *keys))
    won = (core for core in wanted if _claim(keys[core], node, is_dead))
    return tuple(sorted(islice(won, min(count, core_quota() or count))))


def _is_dead(node: bytes) -> bool:
    """Ray forgets nodes that died long ago. It is asked only now, as this one may be new."""
    listed = ray.nodes()  # type: ignore[no-untyped-call]
    return not any(each["Alive"] and each["NodeID"].encode() == node for each in listed)


def _holder(key: bytes, is_dead: Callable[[bytes], bool]) -> tuple[bytes, bytes | None]:
    """Follows a core's claims past those of dead nodes, to the key of the present one."""
    while (node := internal_kv._internal_kv_get(key)) and is_dead(node):
        key = key.rpartition(b"/")[0] + b"/" + node
    return key, node


def _claim(key: bytes, node: bytes, is_dead: Callable[[bytes], bool]) -> bool:
    """No entry is ever overwritten, so of two nodes that ask at once only one wins."""
    last, _ = _holder(key, is_dead)
    internal_kv._internal_kv_put(last, node, overwrite=False)
    return bool(internal_kv._internal_kv_get(last) == node)
