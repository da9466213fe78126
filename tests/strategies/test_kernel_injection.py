"""Kernels that differ from their dispatch on purpose, so that the result tells which one ran."""

from dataclasses import replace

import numpy as np
import pytest
from iree.compiler import ir
from iree.compiler.dialects import arith, memref, scf, tensor, vector

from dispatch_ir.problem import RefusedError
from search_spaces.registry import spaces_for
from strategies.registry import register_strategy
from strategies.spec.writer import build_spec
from tests.support.lowering import assignments, build, run

LANES = 32


def index(value):
    return arith.constant(ir.IndexType.get(), value)


def over_workgroups(count):
    mapping = ir.ArrayAttr.get([ir.Attribute.parse("#iree_codegen.workgroup_mapping<x>")])
    loop = scf.ForallOp([0], [count], [1], mapping=mapping)
    with ir.InsertionPoint(loop.body):
        yield arith.muli(loop.induction_variables[0], index(LANES))
        loop.terminator()


def double_first_element(script, problem, knobs):
    """Sets the first element of each output to twice the input's, reading back what it wrote."""
    accesses = [binding.access for binding in problem.dispatch.bindings]
    with script.kernel() as k:
        first = memref.load(k.buffers[accesses.index("readonly")], [index(0)])
        for buffer, access in zip(k.buffers, accesses, strict=True):
            if access != "readonly":
                memref.store(arith.subf(first, first), buffer, [index(0)])
                for _ in range(2):
                    memref.store(
                        arith.addf(memref.load(buffer, [index(0)]), first), buffer, [index(0)]
                    )


def copy_input(script, problem, knobs):
    """Copies a flat binding to another through local memory, a vector for each workgroup."""
    (length,) = problem.dispatch.bindings[0].shape
    with script.kernel() as k:
        source, target = k.buffers
        narrow, wide = (ir.VectorType.get([LANES], each.type.element_type) for each in k.buffers)
        local = ir.Attribute.parse("#iree_codegen.workgroup_local")
        length = index(length) if isinstance(length, int) else k.scalars[length.position]
        for start in over_workgroups(arith.divui(length, index(LANES))):
            values = vector.load(narrow, source, [start])
            scratch = memref.alloc(
                ir.MemRefType.get([LANES], wide.element_type, None, local), [], []
            )
            vector.store(
                values if narrow == wide else arith.extui(wide, values), scratch, [index(0)]
            )
            vector.store(vector.load(wide, scratch, [index(0)]), target, [start])


def write_table(script, problem, knobs):
    """Writes 0, 1, ... from a constant tensor to the last binding."""
    with script.kernel() as k:
        numbers = ir.DenseElementsAttr.get(np.arange(2 * LANES, dtype=np.float32))
        table = arith.constant(numbers.type, numbers)
        for start in over_workgroups(2):
            lanes = ir.VectorType.get([LANES], ir.F32Type.get())
            padding = tensor.extract(table, [start])
            identity = ir.AffineMap.get_identity(1)
            values = vector.transfer_read(lanes, table, [start], identity, padding, [True])
            vector.store(values, k.buffers[-1], [start])


for each in (double_first_element, copy_input, write_table):
    register_strategy(each.__name__, each)


def square(shape):
    type_ = f"tensor<{shape}f32>"
    return f"""func.func @main(%x: {type_}) -> {type_} {{
      %y = arith.mulf %x, %x : {type_}
      return %y : {type_}
    }}"""


def transpose(rows):
    return f"""func.func @main(%x: tensor<{rows}x8xf32>) -> tensor<8x{rows}xf32> {{
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %x, %c0 : tensor<{rows}x8xf32>
      %empty = tensor.empty({"%rows" if rows == "?" else ""}) : tensor<8x{rows}xf32>
      %y = linalg.transpose ins(%x : tensor<{rows}x8xf32>) outs(%empty : tensor<8x{rows}xf32>)
          permutation = [1, 0]
      return %y : tensor<8x{rows}xf32>
    }}"""


def injected(program, strategy, *flags):
    return build(program, *flags, spec=build_spec(assignments(program, strategy=strategy)))


def random(*shape):
    return np.random.default_rng(shape).uniform(3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("driver", ["local-sync", "local-task"])
@pytest.mark.parametrize(("shape", "lengths"), [("128x", [128]), ("?x", [32, 224])])
def test_a_kernel_replaces_the_dispatch(driver, shape, lengths):
    binary = injected(square(shape), "copy_input")
    for x in map(random, lengths):
        np.testing.assert_array_equal(run(binary, x, driver=driver)[0], x)


@pytest.mark.parametrize("rows", ["4", "?"])
def test_no_copy_allocation_or_index_arithmetic_is_left(rows):
    stop = "--compile-to=executable-targets"
    code = injected(transpose(rows), "double_first_element", stop).decode()
    assert code.count("llvm.store") == 3
    assert not any(op in code for op in ("llvm.alloca", "malloc", "llvm.br", "div "))


@pytest.mark.parametrize(
    ("source", "target", "op", "length"),
    [
        ("bf16", "bf16", "arith.mulf %in, %in : tensor<64xbf16>", 128),
        ("i1", "i8", "arith.extsi %in : tensor<64xi1> to tensor<64xi8>", 64),
        ("i4", "i8", "arith.extsi %in : tensor<64xi4> to tensor<64xi8>", 32),
    ],
    ids=["bf16", "i1", "i4"],
)
def test_narrow_elements(source, target, op, length):
    given, returned = f"tensor<{length}xi8>", f"tensor<{max(length, 64)}xi8>"
    program = f"""func.func @main(%x: {given}) -> {returned} {{
      %in = flow.tensor.bitcast %x : {given} -> tensor<64x{source}>
      %y = {op}
      %bytes = flow.tensor.bitcast %y : tensor<64x{target}> -> {returned}
      return %bytes : {returned}
    }}"""
    x = np.random.default_rng(0).integers(0, 2 if source == "i1" else 100, length, np.int8)
    expected = np.stack([x & 15, x >> 4], -1).ravel() if source == "i4" else x
    np.testing.assert_array_equal(run(injected(program, "copy_input"), x)[0], expected)


def test_a_kernel_reads_constant_tensors():
    (y,) = run(injected(square("64x"), "write_table"), random(64))
    np.testing.assert_array_equal(y, np.arange(64))


def test_rank_zero():
    assert run(injected(square(""), "double_first_element"), np.array(3, np.float32)) == [6]


def test_several_stores():
    program = """func.func @main(%x: tensor<64xf32>) -> (tensor<64xf32>, tensor<64xf32>) {
      %empty = tensor.empty() : tensor<64xf32>
      %y:2 = linalg.generic {
          indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}
          ins(%x : tensor<64xf32>) outs(%empty, %empty : tensor<64xf32>, tensor<64xf32>) {
        ^bb0(%in: f32, %a: f32, %b: f32):
          %square = arith.mulf %in, %in : f32
          %negative = arith.negf %in : f32
          linalg.yield %square, %negative : f32, f32
      } -> (tensor<64xf32>, tensor<64xf32>)
      return %y#0, %y#1 : tensor<64xf32>, tensor<64xf32>
    }"""
    x = random(64)
    results = run(injected(program, "double_first_element"), x, results=2)
    assert [y[0] for y in results] == [2 * x[0]] * 2


def insertion(rows, computes):
    """Writes a slice of ``%x``, or its square, into a window of ``%y``."""
    part = f"tensor<{rows}x8xf32>"
    count, sizes = ("%rows", "{%rows}") if rows == "?" else (rows, "")
    return f"""func.func @main(%all: tensor<9x8xf32>, %y: tensor<6x16xf32>, %n: tensor<{rows}xf32>)
        -> tensor<6x16xf32> {{
      %c0 = arith.constant 0 : index
      %c8 = arith.constant 8 : index
      %rows = tensor.dim %n, %c0 : tensor<{rows}xf32>
      %x = flow.tensor.slice %all[%c0, %c0 for %rows, %c8] : tensor<9x8xf32> -> {part}{sizes}
      %z = flow.dispatch.region -> (tensor<6x16xf32>) {{
        %square = arith.mulf %x, %x : {part}
        %z = tensor.insert_slice {"%square" if computes else "%x"} into %y[1, 1] [{count}, 8] [1, 1]
            : {part} into tensor<6x16xf32>
        flow.return %z : tensor<6x16xf32>
      }}
      return %z : tensor<6x16xf32>
    }}"""


@pytest.mark.parametrize("rows", ["4", "?"])
@pytest.mark.parametrize("computes", [False, True], ids=["copy", "computed"])
def test_a_window_of_a_read_write_binding(rows, computes):
    spec = build_spec(assignments(insertion(rows, computes), strategy="double_first_element"))
    x, y = random(9, 8), random(6, 16)
    (z,) = run(build(insertion(rows, computes), spec=spec), x, y, random(4))
    y[0, 0] = 2 * x[0, 0]
    np.testing.assert_array_equal(z, y)


def test_bindings_at_offsets():
    """The results share one allocation, so all but the first start at an offset."""
    program = """func.func @main(%x: tensor<4x8xf32>, %y: tensor<99xf32>)
        -> (tensor<99xf32>, tensor<4x8xf32>, tensor<6x10xf32>) {
      %zero = arith.constant 0.0 : f32
      %first = arith.mulf %y, %y : tensor<99xf32>
      %second = arith.mulf %x, %x : tensor<4x8xf32>
      %third = tensor.pad %second low[1, 1] high[1, 1] {
        ^bb0(%i: index, %j: index):
          tensor.yield %zero : f32
      } : tensor<4x8xf32> to tensor<6x10xf32>
      return %first, %second, %third : tensor<99xf32>, tensor<4x8xf32>, tensor<6x10xf32>
    }"""
    assert b"offset: ?" in build(program, "--compile-to=executable-configurations")
    x, y = random(4, 8), random(99)
    results = run(injected(program, "double_first_element"), x, y, results=3)
    assert [each.flat[0] for each in results] == [2 * y[0], 2 * x[0, 0], 4 * x[0, 0]]
    assert not results[2].ravel()[1:].any()


def test_a_copy_of_dynamic_rows_at_an_offset():
    program = """func.func @main(%x: tensor<2x?xf32>) -> (tensor<2x?xf32>, tensor<2x?xf32>) {
      %zero = arith.constant 0.0 : f32
      %square = arith.mulf %x, %x : tensor<2x?xf32>
      %wide = tensor.pad %square low[0, 1] high[0, 1] {
        ^bb0(%i: index, %j: index):
          tensor.yield %zero : f32
      } : tensor<2x?xf32> to tensor<2x?xf32>
      return %square, %wide : tensor<2x?xf32>, tensor<2x?xf32>
    }"""
    guesses = [
        replace(each, config=spaces_for(each.problem)[0].seeds()[0])
        for each in assignments(program)
    ]
    x = random(2, 37)
    _, wide = run(build(program, spec=build_spec(guesses)), x, results=2)
    np.testing.assert_array_equal(wide, np.pad(x * x, [(0, 0), (1, 1)]))


def test_an_unknown_strategy_is_refused():
    with pytest.raises(RefusedError, match="no strategy is named 'missing'"):
        build_spec(assignments(square("8x"), strategy="missing"))
