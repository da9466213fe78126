"""The names of a model's layers, which travel in the locations of its ops."""

from collections.abc import Iterable, Sequence

from iree.compiler import ir

ORIGIN = "tuner#"
"""With a number, stands among the names for one sum of the model. All versions agree on it."""


def origins(layers: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in layers if name.startswith(ORIGIN))


def shown(layers: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in layers if not name.startswith(ORIGIN)))


def layers_at(location: ir.Location) -> tuple[str, ...]:
    if isinstance(location, ir.FusedLoc):
        return tuple(dict.fromkeys(name for part in location.locations for name in layers_at(part)))
    if isinstance(location, ir.CallSiteLoc):
        return layers_at(location.callee)
    return (location.name_str,) if isinstance(location, ir.NameLoc) and location.name_str else ()


def location_of(layers: Sequence[str]) -> ir.Location:
    return (
        ir.Location.fused(list(map(ir.Location.name, layers))) if layers else ir.Location.unknown()
    )
