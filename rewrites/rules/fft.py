"""Computes a real FFT in a few passes of a large radix, in place of one pass for each bit.

After a pass, ``state[k, n]`` is term ``k`` of the transform of the samples ``n``, ``n + M`` and so
on, where ``n < M``, times its twiddle factor. Early passes have ``n`` in their lanes and the last
has ``k``, so no pass reverses bits.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from dispatch_ir.elements import ceil_div
from dispatch_ir.loop_nest.expression import Expr
from dispatch_ir.loop_nest.index import Index
from dispatch_ir.loop_nest.linalg_ext import complex_product
from dispatch_ir.rules import Rule
from rewrites.ir.nodes import (
    Compute,
    Node,
    Part,
    Placed,
    Weights,
    axes,
    reshaped,
)
from rewrites.ir.sizes import static
from rewrites.ir.whole_ops import RowStart, Spectrum, row_starts
from rewrites.options import Options
from rewrites.rules.codelets import dft

_MOST_BITS = 5
"""Of a pass's radix."""


def _in_passes(found: RowStart[Spectrum], _: Options) -> Node:
    pairs = _transform(
        found.results[0].inputs[0], int(min(found.count, found.results[0].typical_shape[-1]))
    )
    reads = ((read, part) for read in found.reader.elements for part in found.results)
    return found.reader.changed(
        {
            read: pairs.at((*read.point, int(part.is_imaginary)))
            for read, part in reads
            if read.node is part
        }
    )


@lru_cache(maxsize=1)
def _transform(samples: Node, count: int) -> Node:
    """Gives the first terms for each row, with the real and the imaginary part side by side."""
    *batch, length = static(samples.shape)
    rows = math.prod(batch)
    bits = length.bit_length() - 1
    passes = ceil_div(bits, _MOST_BITS)
    *early, last = (1 << (bits + number) // passes for number in range(passes))
    state, done = reshaped(samples, (rows, 1, 1, length)), 1
    for radix, following in itertools.pairwise((*early, last)):
        shape = (rows, 1, 1, done, length // (done * radix))
        row, _, _, term, start = axes(shape)
        table, parts = _twiddles(radix, done, following, shape[-1]), []
        for block, pair in enumerate(_pass(state, radix, row, term, start)):
            twiddle = [table.at((part, block, term, start)) for part in (0, 1)]
            turned = complex_product(twiddle, pair) if block or done > 1 else pair
            parts += [
                Part(Compute(shape, "f32", body), (0, part, block, 0, 0), (1,) * 5)
                for part, body in enumerate(turned)
            ]
        done *= radix
        placed = Placed((rows, 2, radix, *shape[3:]), "f32", tuple(parts))
        state = reshaped(placed, (rows, 2, done, length // done))
    blocks = []
    whole, rest = divmod(count, done)
    for width, numbers in (done, range(whole)), (rest, range(whole, whole + bool(rest))):
        pairs = _pass(state, last, *axes((rows, width, 1))) if numbers else []
        blocks += [
            Part(Compute((rows, width, 1), "f32", body), (0, block * done, part), (1,) * 3)
            for block in numbers
            for part, body in enumerate(pairs[block])
        ]
    return reshaped(Placed((rows, count, 2), "f32", tuple(blocks)), (*batch, count, 2))


def _pass(state: Node, radix: int, row: Index, term: Index, start: Index) -> list[Sequence[Expr]]:
    """Gives, for each block ``q``, both parts of term ``term + q * done`` of the next state."""
    rows, parts, done, step = static(state.shape)
    source = reshaped(state, (rows, parts, done, radix, step // radix))
    return dft(
        [[source.at((row, p, term, at, start)) for p in range(parts)] for at in range(radix)]
    )


def _twiddles(radix: int, done: int, following: int, starts: int) -> Node:
    """Gives the factors that the following pass needs on each result of this one."""
    terms, inputs = np.arange(radix * done), np.arange(starts) // (starts // following)
    turns = np.exp(-2j * np.pi * np.outer(terms, inputs) / (radix * done * following))
    shape = (2, radix, done, starts)
    return Weights(
        shape, "f32", np.stack([turns.real, turns.imag]).astype(np.float32).reshape(shape)
    )


RULE = Rule(
    "fft", partial(row_starts, kind=Spectrum), _in_passes, rounds=True, repeats=True, pays=True
)
