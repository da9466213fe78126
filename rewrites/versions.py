"""Keeps rewritten versions of a program beside the original, in one module.

A version lies dormant until its flag runs a small transform script, which gives its functions the
names of the originals. So one file serves several targets, and without a flag it is the original.
IREE drops unused symbols before that script can run, so a global that lives a little longer refers
to them.
"""

import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from iree.compiler import ir
from iree.compiler.dialects import arith, transform, util
from iree.compiler.dialects.transform import structured
from iree.compiler.passmanager import PassManager

from dispatch_ir.mlir.use_def import nested_ops
from dispatch_ir.rules import Report, rewrite
from rewrites.choosing import choose_option
from rewrites.ir.checking import difference
from rewrites.ir.graph import Graph
from rewrites.mlir.globals import Constants
from rewrites.mlir.reading import read_block
from rewrites.mlir.size_inference import Calls, FunctionSizes, nested_blocks
from rewrites.mlir.writing import FunctionWriter
from rewrites.options import Options
from rewrites.recipes import Recipe, rules_of

_OWNER = "tuner.version"
_HOSTS = ("util.func", "util.initializer")
_PURE = (
    "arith.",
    "math.",
    "linalg.",
    "tensor.",
    "iree_linalg_ext.",
    "flow.dispatch",
    "flow.tensor.",
    "util.global.load",
)
_EXPANDED = (
    "iree_linalg_ext.quantize_affine",
    "iree_linalg_ext.dequantize_affine",
    "linalg.softmax",
)
_PREPARATION = (
    f"util.func(iree-linalg-ext-decompose-aggregated-ops{{filter-ops={','.join(_EXPANDED)}}})"
)


def add_version(
    module: ir.Module,
    functions: Mapping[str, tuple[ir.OpView, Calls]],
    version: str,
    recipe: Recipe,
    options: Options,
    constants: Constants,
    show: Callable[[Graph, Graph], None],
) -> Report:
    """Rewrites copies of some functions, which are given by name.

    Args:
        show: Gets each graph before and after.
    """
    report, old, copied = Report(), {op.operation for op in module.body}, {}
    serials, choose = itertools.count(), partial(choose_option, options.picks, report)
    with module.context, ir.Location.unknown():
        writer = FunctionWriter(module, version, constants)

        def rewrite_block(block: ir.Block, sizes: FunctionSizes, is_branch: bool = False) -> bool:
            """Bodies go first, so that what they then use from outside is known."""
            bodies = [(x, op.operation.name) for op in block for x in nested_blocks(op.operation)]
            changes = [rewrite_block(x, sizes, is_branch or op == "scf.if") for x, op in bodies]
            before, uses = read_block(block, sizes, constants.read)
            if uses:
                before = before.with_origins(serials)
                own = replace(options, is_branch=is_branch)
                after = rewrite(before, rules_of(recipe), own, report, difference, choose)
                show(before, after)
                writer.write(after, uses, sizes, is_branch)
                _erase_unused(block)
            return bool(uses) or any(changes)

        for name, (function, calls) in functions.items():
            copy = function.operation.clone(ip=ir.InsertionPoint(module.body)).operation
            PassManager.parse(_PREPARATION).run(copy)
            block, *others = copy.regions[0].blocks
            if others or not rewrite_block(block, FunctionSizes(block, calls)):
                copy.erase()
                continue
            PassManager.parse("util.func(cse)").run(copy)
            copied[name] = "private" if _is_private(copy) else "public"
            _rename(copy, f"{name}.{version}")
        replaced = {functions[name][0].operation for name in copied}
        for host in (op.operation for op in module.body if op.operation not in replaced):
            for op in nested_ops(host) if host.name in _HOSTS else ():
                if op.name == "util.global.load":
                    constants.keep(op)
        with ir.InsertionPoint(module.body):
            _add_selection(version, copied)
            _keep_alive(version, [version, *(f"{name}.{version}" for name in copied)])
        for op in module.body:
            if op.operation not in old:
                op.attributes[_OWNER] = ir.StringAttr.get(version)
    module.operation.verify()
    return report


def _erase_unused(block: ir.Block) -> None:
    for op in reversed([each.operation for each in block]):
        is_used = any(True for result in op.results for _ in result.uses)
        if op.name.startswith(_PURE) and len(op.results) and not is_used:
            op.erase()


def versions_of(module: ir.Module) -> set[str]:
    return {op.attributes[_OWNER].value for op in module.body if _OWNER in op.attributes}


def copy_versions(source: ir.Module, goal: ir.Module, versions: Collection[str]) -> None:
    """Copies versions from one module of a context to another that has the same original."""
    for op in source.body:
        if _OWNER in op.attributes and op.attributes[_OWNER].value in versions:
            op.operation.clone(ip=ir.InsertionPoint(goal.body))


def _is_private(function: ir.Operation) -> bool:
    return (
        "sym_visibility" in function.attributes
        and function.attributes["sym_visibility"].value == "private"
    )


def _rename(function: ir.Operation, name: str) -> None:
    function.attributes["sym_name"] = ir.StringAttr.get(name)
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")


def _add_selection(version: str, visibilities: Mapping[str, str]) -> None:
    library = ir.Operation.create(
        "builtin.module", attributes={"transform.with_named_sequence": ir.UnitAttr.get()}, regions=1
    )
    _rename(library, version)
    handle, readonly = transform.AnyOpType.get(), [{"transform.readonly": ir.UnitAttr.get()}]
    with ir.InsertionPoint(library.regions[0].blocks.append()):
        sequence = transform.NamedSequenceOp(f"select_{version}", [handle], [], arg_attrs=readonly)
    with ir.InsertionPoint(sequence.body):
        for name, visibility in visibilities.items():
            steps = (name, f"{name}.replaced", "private"), (f"{name}.{version}", name, visibility)
            for before, *values in steps:
                named = {"sym_name": ir.StringAttr.get(before)}
                function = structured.MatchOp(
                    handle, sequence.bodyTarget, ops=["util.func"], op_attrs=named
                )
                for key, value in zip(("sym_name", "sym_visibility"), values, strict=True):
                    text = transform.ParamConstantOp(
                        transform.AnyParamType.get(), ir.StringAttr.get(value)
                    )
                    transform.AnnotateOp(function, key, param=text)
        transform.YieldOp([])


def _keep_alive(version: str, symbols: Collection[str]) -> None:
    word, name = ir.IntegerType.get_signless(32), f"{version}.keep"
    holder = util.GlobalOp(name, ir.TypeAttr.get(word), sym_visibility="private", is_mutable=True)
    holder.attributes["tuner.keeps"] = ir.ArrayAttr.get(
        [ir.FlatSymbolRefAttr.get(s) for s in symbols]
    )
    initializer = util.InitializerOp(ir.TypeAttr.get(ir.FunctionType.get([], [])))
    with ir.InsertionPoint(initializer.regions[0].blocks.append()):
        util.GlobalStoreOp(arith.constant(word, 1), name)
        util.ReturnOp([])
