"""A program with too many dispatches for each to get a trial before the first export."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from pathlib import Path

import numpy as np

from dispatch_ir.loop_nest.expression import arith
from dispatch_ir.loop_nest.nest import Nest
from search_spaces.contraction import ContractionSpace
from strategies.registry import injected
from strategies.schedules.contraction import schedule_contraction
from tests.support.commands import normal, run_exported

ROWS, WIDTHS = 12, (16, 24, 40, 8, 32, 48)


def write_chain(path: Path, rows: int | str = ROWS, widths: Sequence[int] = WIDTHS) -> Path:
    """Multiplies its first argument by each of the others."""
    kinds = [f"tensor<{rows}x{width}xf32>" for width in widths]
    weights = [f"tensor<{k}x{n}xf32>" for k, n in pairwise(widths)]
    arguments = "".join(f", %w{at}: {kind}" for at, kind in enumerate(weights))
    layers = (
        f"""%e{at} = tensor.empty({"%rows" * (rows == "?")}) : {out}
        %f{at} = linalg.fill ins(%zero : f32) outs(%e{at} : {out}) -> {out}
        %x{at + 1} = linalg.matmul ins(%x{at}, %w{at} : {given}, {weights[at]})
                                   outs(%f{at} : {out}) -> {out}
        """
        for at, (given, out) in enumerate(pairwise(kinds))
    )
    path.write_text(f"""func.func @main(%x0: {kinds[0]}{arguments}) -> {kinds[-1]} {{
        %zero = arith.constant 0.0 : f32
        %c0 = arith.constant 0 : index
        %rows = tensor.dim %x0, %c0 : {kinds[0]}
        {"".join(layers)} return %x{len(weights)} : {kinds[-1]}
    }}""")
    return path


def assert_multiplies(program: Path, export: Path, rows: int = ROWS) -> None:
    inputs = normal((rows, WIDTHS[0]), *pairwise(WIDTHS))
    expected = reduce(np.matmul, (each.astype(float) for each in inputs))
    found = run_exported(program, export, inputs)
    np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


def wrong_contraction(script, problem, knobs):
    """A strategy that stores twice the product."""

    def doubled(emitter, plan):
        writes = tuple(w.storing(arith("addf", w.value, w.value)) for w in plan.nest.writes)
        schedule_contraction(emitter, replace(plan, nest=Nest(plan.nest.loops, writes)))

    injected(ContractionSpace, doubled)(script, problem, knobs)
