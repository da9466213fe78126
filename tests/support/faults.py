"""A small task, and strategies that lower it well or badly on purpose."""

import os
import time
from functools import cache

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, memref, scf

from dispatch_ir.mlir.function import read_function, site_of
from dispatch_ir.mlir.view import spec_view
from dispatch_ir.problem import Problem, RefusedError
from dispatch_ir.sample import Sample
from executors.base import Task
from search_spaces.space import Config
from strategies.registry import register_strategy
from tests.support.lowering import AVX2, build

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
LENGTH = 4096
VECTOR = f"tensor<{LENGTH}xf32>"
SQUARE = f"""func.func @main(%x: {VECTOR}) -> {VECTOR} {{
  %y = arith.mulf %x, %x : {VECTOR}
  return %y : {VECTOR}
}}"""
ADD_IN_PLACE = f"""func.func @main(%x: {VECTOR}) -> {VECTOR} {{
  %y = flow.dispatch.workgroups(%x) : ({VECTOR}) -> %x =
      (%b: !iree_tensor_ext.dispatch.tensor<readwrite:{VECTOR}>) {{
    %v = iree_tensor_ext.dispatch.tensor.load %b, offsets = [0], sizes = [{LENGTH}], strides = [1]
        : !iree_tensor_ext.dispatch.tensor<readwrite:{VECTOR}> -> {VECTOR}
    %w = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
        outs(%v : {VECTOR}) {{
    ^bb0(%old: f32):
      %new = arith.addf %old, %old : f32
      linalg.yield %new : f32
    }} -> {VECTOR}
    iree_tensor_ext.dispatch.tensor.store %w, %b, offsets = [0], sizes = [{LENGTH}], strides = [1]
        : {VECTOR} -> !iree_tensor_ext.dispatch.tensor<readwrite:{VECTOR}>
    flow.return
  }} count() -> (index, index, index) {{
    %count:3 = iree_tensor_ext.dispatch.workgroup_count_from_slice()
    flow.return %count#0, %count#1, %count#2 : index, index, index
  }}
  return %y : {VECTOR}
}}"""


def ramp(length: int = LENGTH) -> np.ndarray:
    """Ends in a zero, whose square is what fresh memory holds."""
    return np.linspace(3, 0, length, dtype=np.float32)


@cache
def _sources(program: str) -> bytes:
    return build(program, "--compile-to=executable-sources", "--emit-mlir-bytecode")


def task_of(program: str = SQUARE, *inputs: np.ndarray) -> Task:
    """Gives a new task, with a sample for each input, from a program of one dispatch."""
    module = ir.Module.parse(_sources(program), context=ir.Context())
    (function,) = spec_view(module)
    dispatch = read_function(function).dispatch
    samples = tuple(
        Sample((), tuple(None if each.access == "writeonly" else x for each in dispatch.bindings))
        for x in inputs or [ramp()]
    )
    return Task(Problem(dispatch, (), AVX2), site_of(function), _sources(program), FLAGS, samples)


def _index(value):
    return arith.constant(ir.IndexType.get(), value)


def _loop(count):
    loop = scf.ForOp(_index(0), _index(count), _index(1))
    with ir.InsertionPoint(loop.body):
        yield loop.induction_variable
        scf.YieldOp([])


def _square(script, problem, knobs):
    """Squares a vector. Each knob brings in one fault."""
    (length,) = problem.dispatch.bindings[0].shape
    with script.kernel() as k:
        source, target = k.buffers
        for _ in _loop(knobs.get("spin", 0)):
            value = memref.load(target, [_index(0)])
            memref.store(arith.divf(memref.load(source, [_index(0)]), value), target, [_index(0)])
        if size := knobs.get("local_floats"):
            space = ir.Attribute.parse("#iree_codegen.workgroup_local")
            local = memref.alloc(ir.MemRefType.get([size], ir.F32Type.get(), None, space), [], [])
            for i in _loop(length):
                memref.store(memref.load(source, [i]), local, [i])
            source = local
        for i in _loop(length - knobs.get("dropped", 0)):
            x = memref.load(source, [i])
            other = arith.maximumf(x, arith.negf(x)) if knobs.get("signed") else x
            memref.store(
                arith.mulf(x, other), target, [arith.muli(i, _index(knobs.get("step", 1)))]
            )


def _misbehave(script, problem, knobs):
    match knobs["how"]:
        case "refuse":
            raise RefusedError("this shape is not for me")
        case "crash":
            os.abort()
        case "hang":
            time.sleep(3600)
        case "hoard":
            bytearray(1 << 40)
        case "bad_pass":
            script.lower_with("no-such-pass")


register_strategy("faulty_square", _square)
register_strategy("misbehave", _misbehave)


def square(**faults) -> Config:
    """A config for ``SQUARE``."""
    return Config("faulty_square", faults)


def misbehave(how: str) -> Config:
    """A config whose strategy fails."""
    return Config("misbehave", {"how": how})


ENDLESS = square(spin=1 << 50)
