"""The names of a model's layers, which travel in the locations of its ops."""

from collections.abc import Sequence

from iree.compiler import ir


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
