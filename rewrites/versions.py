"""Keeps rewritten versions of a program beside the original, in one module.

A version lies dormant until its flag runs a small transform script, which gives its functions the
names of the originals. So one file serves several targets, and without a flag it is the original.
IREE drops unused symbols before that script can run, so a global that lives a little longer refers
to them.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from iree.compiler import ir
from iree.compiler.dialects import arith, transform, util
from iree.compiler.dialects.transform import structured
from iree.compiler.passmanager import PassManager

from dispatch_ir.mlir.use_def import nested_ops
from rewrites.algorithms.fft import fft
from rewrites.algorithms.scatter_slices import scatter_slices
from rewrites.algorithms.top_k import top_k
from rewrites.globals import Constants
from rewrites.options import Options
from rewrites.pipeline import Report, rewrite
from rewrites.reading import read_function
from rewrites.size_inference import infer_sizes
from rewrites.writing import FunctionWriter

_OWNER = "tuner.version"
_HOSTS = ("util.func", "util.initializer")
_EXPANDED = (
    "iree_linalg_ext.quantize_affine",
    "iree_linalg_ext.dequantize_affine",
    "linalg.softmax",
)
_PREPARATION = (
    f"util.func(iree-linalg-ext-decompose-aggregated-ops{{filter-ops={','.join(_EXPANDED)}}})"
)


@dataclass(frozen=True)
class Function:
    """A function to rewrite. Its dynamic tensors stay as they are unless it has ``calls``.

    Attributes:
        calls: The shapes of its arguments, in each call that is tuned for.
    """

    op: ir.OpView
    calls: Sequence[Sequence[tuple[int, ...]]] = ()


def add_version(
    module: ir.Module,
    functions: Mapping[str, Function],
    version: str,
    rules: Collection[str],
    options: Options,
    constants: Constants,
) -> Report:
    """Rewrites copies of some functions, which are given by name. Those with loops stay."""
    report, old, copied = Report(), {op.operation for op in module.body}, {}
    with module.context, ir.Location.unknown():
        writer = FunctionWriter(module, version, constants)
        for name, function in functions.items():
            copy = function.op.operation.clone(ip=ir.InsertionPoint(module.body)).operation
            PassManager.parse(_PREPARATION).run(copy)
            block, *others = copy.regions[0].blocks
            is_changed = not others and _change_algorithms(block, rules, options, writer, report)
            sized = infer_sizes(block, () if others else function.calls)
            graph, uses = (None, []) if others else read_function(block, sized, constants.read)
            if graph is not None and uses:
                graph = rewrite(graph, rules, replace(options, sizes=sized.sizes), report)
                writer.write(graph, uses, sized)
            elif not is_changed:
                copy.erase()
                continue
            PassManager.parse("util.func(cse)").run(copy)
            copied[name] = "private" if _is_private(copy) else "public"
            _rename(copy, f"{name}.{version}")
        replaced = {functions[name].op.operation for name in copied}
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


def _change_algorithms(
    block: ir.Block,
    rules: Collection[str],
    options: Options,
    writer: FunctionWriter,
    report: Report,
) -> bool:
    before, write = report.applied.total(), partial(writer.write, sized=infer_sizes(block, ()))
    algorithms = {
        "iree_linalg_ext.sort": ("top_k", top_k),
        "iree_linalg_ext.scatter": ("scatter_slices", scatter_slices),
    }
    if not options.strict_fp:
        algorithms["iree_linalg_ext.fft"] = "fft", partial(fft, write=write)
    for op in [op.operation for op in block if op.operation.name in algorithms]:
        name, rule = algorithms[op.name]
        if name in rules and rule(op):
            report.applied[name] += 1
    if is_changed := report.applied.total() > before:
        PassManager.parse("util.func(cse)").run(block.owner.operation)
    return is_changed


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
