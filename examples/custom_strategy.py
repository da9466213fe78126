"""Adds a strategy and a search space to the tuner, and tunes a matmul with them beside its own.

Run it as ``python examples/custom_strategy.py``.
"""

import tempfile
from pathlib import Path

from iree.compiler import ir
from iree.compiler.dialects import transform

import tuner

ROWS = (2, 4, 6, 8)


def register_rows(script: tuner.Script, problem: tuner.Problem, knobs: tuner.Knobs) -> None:
    """Asks IREE's own pipeline for a register tile of some rows by two vectors."""
    columns = problem.target.vector_bytes // 2
    info = ir.Attribute.parse(
        f"""#iree_codegen.compilation_info<
            lowering_config = #iree_cpu.lowering_config<distribution = [48, 64, 0],
                vector_common_parallel = [{knobs["rows"]}, {columns}, 0],
                vector_reduction = [0, 0, 4]>,
            translation_info = #iree_codegen.translation_info<
                pipeline = #iree_cpu.pipeline<DoubleTilingExpert>>>"""
    )
    value = transform.ParamConstantOp(transform.AnyParamType.get(), info)
    transform.AnnotateOp(script.root, "compilation_info", param=value)


class RowsSpace:
    """One knob: the rows of the register tile."""

    strategy = "register_rows"

    def __init__(self) -> None:
        self.knobs = {"rows": ROWS}

    def settle(self, wish: tuner.Knobs) -> tuner.Config:
        choices = tuner.Choices(wish)
        choices.pick("rows", ROWS, default=6)
        return tuner.Config(self.strategy, choices.made)

    def seeds(self) -> list[tuner.Config]:
        return [self.settle({})]


def rows_space(problem: tuner.Problem) -> RowsSpace | None:
    """Covers plain matmuls only."""
    is_matmul = getattr(problem.dispatch.root, "name", None) == "linalg.matmul"
    return RowsSpace() if is_matmul else None


def main() -> None:
    tuner.register_strategy("register_rows", register_rows)
    tuner.register_space(rows_space)
    program = Path(__file__).parent / "kernels" / "matmul_f32_384x512x384.mlir"
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "tuning.db")
        tuner.tune(program, threads=1, trials=8, db=db, out=Path(folder, "tuned"))
        print(tuner.trials(db=db)[["strategy", "status", "cost"]])


if __name__ == "__main__":
    main()
