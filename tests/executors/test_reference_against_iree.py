"""The reference admits what IREE's default build computes, except where that is wrong."""

import ml_dtypes
import numpy as np
import pytest

from dispatch_ir.reference import expect
from dispatch_ir.reference.comparison import mismatch
from dispatch_ir.sample import Sample
from executors.local import LocalExecutor
from executors.runtime.harness import ENTRY, inputs_of
from tests.support.tasks import KERNELS, tasks_of

SIZE = 4096
FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor() as executor:
        yield executor


def run(executor, task, sample):
    flags = [*task.flags, "--compile-from=executable-sources"]
    build = executor.compile(task.module, flags, None, 120).result()
    result = executor.run(build.output, ENTRY, inputs_of(sample), 60).result()
    assert result.outputs, build.reason or result.reason
    return expect(task.problem.dispatch, sample), result.outputs


@pytest.mark.parametrize(
    "name",
    [
        "attention_f16",
        "bert_normalize_quantize",
        "depthwise_i8_requantize",
        "layernorm_768",
        "softmax_rows",
    ],
)
def test_the_default_build_passes(executor, name):
    tasks = tasks_of(KERNELS / f"{name}.mlir")
    assert tasks
    for task in tasks:
        assert mismatch(*run(executor, task, task.samples[0])) is None


def test_attention_with_a_wide_head_is_caught(executor):
    (task,) = tasks_of(KERNELS / "attention_wide_head.mlir")
    assert "elements differ" in mismatch(*run(executor, task, task.samples[0]))


def wrong_ops(executor, folder, element, ops, a, b):
    """Runs one dispatch with a result for each op, given as its type and its text."""
    operand, types = f"tensor<{SIZE}x{element}>", [f"tensor<{SIZE}x{t}>" for t, _ in ops]
    each = range(len(ops))
    (folder / "ops.mlir").write_text(f"""
      func.func @main(%x: {operand}, %y: {operand}) -> ({", ".join(types)}) {{
        {" ".join(f"%e{n} = tensor.empty() : {types[n]}" for n in each)}
        {", ".join(f"%r{n}" for n in each)} = linalg.generic {{
            indexing_maps = [{", ".join(["affine_map<(i) -> (i)>"] * (len(ops) + 2))}],
            iterator_types = ["parallel"]}} ins(%x, %y : {operand}, {operand})
            outs({", ".join(f"%e{n}" for n in each)} : {", ".join(types)}) {{
          ^bb0(%a: {element}, %b: {element}, {", ".join(f"%o{n}: {ops[n][0]}" for n in each)}):
            {" ".join(f"%v{n} = {ops[n][1]}" for n in each)}
            linalg.yield {", ".join(f"%v{n}" for n in each)} : {", ".join(t for t, _ in ops)}
        }} -> ({", ".join(types)})
        return {", ".join(f"%r{n}" for n in each)} : {", ".join(types)}
      }}""")
    (task,) = tasks_of(folder / "ops.mlir")
    expected, outputs = run(executor, task, Sample((), (a, b, *[None] * len(ops))))
    faults = {
        text: mismatch([e], [o]) for (_, text), e, o in zip(ops, expected, outputs, strict=True)
    }
    return {text: fault for text, fault in faults.items() if fault}


def applied(element, operands, names):
    return [(element, f"{name} {operands} : {element}") for name in names.split()]


@pytest.mark.parametrize("element", ["i8", "i64"])
def test_integer_ops(executor, tmp_path, element):
    rng, width = np.random.default_rng(0), int(element[1:])
    a, b = rng.integers(-(2 ** (width - 1)) + 1, 2 ** (width - 1), (2, SIZE), f"i{width // 8}")
    a, b = (each >> rng.integers(0, width, SIZE, each.dtype) for each in (a, b))
    ops = applied(element, "%a", "math.ctlz math.cttz math.ctpop math.absi")
    names = "muli divsi divui ceildivsi ceildivui floordivsi remsi remui shli shrsi shrui maxui"
    ops += applied(element, "%a, %b", " ".join(f"arith.{name}" for name in names.split()))
    ops += [("i1", f"arith.cmpi {p}, %a, %b : {element}") for p in ("ne", "sle", "ult", "uge")]
    ops += [("f32", f"arith.{sign}itofp %a : {element} to f32") for sign in "su"]
    assert wrong_ops(executor, tmp_path, element, ops, a, np.where(b == 0, 1, b)) == {}


def spread(element, low, high):
    """Draws two operands of either sign, with magnitudes between two powers of ten."""
    rng = np.random.default_rng(0)
    values = rng.choice([-1, 1], (2, SIZE)) * 10 ** rng.uniform(low, high, (2, SIZE))
    return values.astype(FLOATS[element])


@pytest.mark.parametrize("element", FLOATS)
def test_float_ops(executor, tmp_path, element):
    a, b = spread(element, -4, 4)
    special = [0, 0.5, -0.5, 2.5, 1e-40, 1e-6, np.inf, -np.inf, np.nan]
    a[:81], b[:81] = np.repeat(special, 9), np.tile(special, 9)
    # IREE cannot link the C library function that it calls for these two ops in f16.
    names = "addf subf mulf divf maximumf minimumf" + " maxnumf minnumf" * (element != "f16")
    ops = applied(element, "%a, %b", " ".join(f"arith.{name}" for name in names.split()))
    ops += applied(element, "%a", "math.floor math.ceil math.round math.roundeven math.sqrt")
    ops += applied(element, "%a, %b", "math.copysign") + applied(element, "%a, %b, %a", "math.fma")
    ops += [("i1", f"arith.cmpf {p}, %a, %b : {element}") for p in ("oeq", "one", "ule", "uno")]
    ops += [("i32", f"arith.fpto{sign}i %a : {element} to i32") for sign in "su"]
    assert wrong_ops(executor, tmp_path, element, ops, a, b) == {}


@pytest.mark.parametrize("element", ["f32", "f16"])
def test_approximated_functions(executor, tmp_path, element):
    names = (
        "exp exp2 expm1 log log2 log1p tanh erf rsqrt cbrt sin cos tan asin acos atan "
        "sinh cosh asinh acosh atanh"
    )
    ops = applied(element, "%a", " ".join(f"math.{name}" for name in names.split()))
    ops += applied(element, "%b, %a", "math.atan2 math.powf")
    a, b = spread(element, -4, 2.2)
    assert wrong_ops(executor, tmp_path, element, ops, a, np.abs(b)) == {}
