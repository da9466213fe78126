"""Where the search of a contraction starts."""

from collections.abc import Iterator

from search_spaces.space import Knobs
from search_spaces.target import Target

_WHOLE = 1 << 20


def contraction_guesses(
    target: Target, lanes: int, *, is_integer: bool, is_tiled: bool, has_long_epilogue: bool
) -> Iterator[Knobs]:
    """Gives tiles that fill the registers, with blocks sized for each level of cache.

    Args:
        lanes: The elements in one register.
        is_tiled: Whether the operands come in tiles of one vector, as those of ``mmt4d`` do.
        has_long_epilogue: Whether so many ops follow the sum that a large tile compiles slowly.
    """
    is_roomy = target.registers >= 32
    wide, narrow = (4, 6), (2, 12)
    if not is_roomy:  # An integer product needs a register of its own.
        wide, narrow = ((2, 6), (3, 4)) if is_integer else ((3, 4), (2, 6))
    shares = 1 if target.threads == 1 else 2 * target.threads
    panels: Knobs = {
        "outer": "vectors",
        "inner_block": _WHOLE,
        "outer_shares": shares,
        "next_panel": is_roomy,  # With 16 registers it slows a matmul whose weights are cached.
    }
    unpacked: Knobs = {**panels, "pack_vectors": "no", "pack_rows": "no"}
    if is_integer and not target.vector_bytes:  # Sums share their registers with addresses.
        for vectors, rows in ((4, 3), (3, 3), (2, 4)):
            yield {**unpacked, "vectors": vectors, "rows": rows, "unroll": 1}
    if target.groups_registers:
        yield {**panels, "lanes": 4 * lanes, "vectors": 1, "rows": 4, "pack_rows": "no"}
        yield {**panels, "lanes": 2 * lanes, "vectors": 1, "rows": 8, "pack_rows": "no"}
    if is_tiled:
        as_is: Knobs = {**panels, "pack_vectors": "no", "unroll": 1}
        yield {**as_is, "vectors": wide[0] // 2, "rows": 8}
        yield {**as_is, "vectors": 1, "rows": 16}
        yield {**as_is, "vectors": 3, "rows": 8}
    if has_long_epilogue and is_integer:
        yield {**panels, "vectors": 2, "rows": 6, "unroll": 1, "row_tail": "pad"}
    for vectors, rows in (wide, narrow):
        tile: Knobs = {"vectors": vectors, "rows": rows}
        yield {**tile, **panels}
        yield tile
        yield {**tile, **unpacked}
    if not is_roomy:
        yield {**panels, "vectors": wide[0], "rows": wide[1], "next_panel": True}
    yield {"pack_rows": "cast", "depth_block": 256, "inner_block": 512}
    yield {"vectors": wide[0] - 1, "rows": wide[1] + 2, "pack_rows": "cast"}
