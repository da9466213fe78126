"""Choosing the function to tune for, and reading what it takes."""

from pathlib import Path

from iree.compiler import ir

from executors.reference import NoReferenceError
from tuner.errors import InputError
from tuner.programs.inputs import UNUSED, Parameter
from tuner.programs.modules import CALLS, host_functions
from tuner.programs.storage import dtype_of

_ASYNC_TWIN = "$async"
"""The suffix of the second entry point that a PyTorch function is given."""


def choose_function(module: ir.Module, wanted: str | None, path: Path) -> str:
    """Gives the name of the public function that the user means."""
    names = [
        name
        for name, op in host_functions(module).items()
        if _is_public(op) and not name.endswith(_ASYNC_TWIN)
    ]
    if not names:
        raise InputError(f"{path} has no public function")
    wanted = wanted.removeprefix("@") if wanted else names[0] if len(names) == 1 else None
    if (wanted or "main") in names:
        return wanted or "main"
    fault = f"has no public function named '{wanted}'" if wanted else "has several functions"
    raise InputError(f"{path} {fault}: pass --function with one of {', '.join(names)}")


def parameters_of(module: ir.Module, function: str) -> list[Parameter]:
    """Reads the parameters of a function at the ``input`` phase."""
    functions = host_functions(module)
    parameters = []
    for argument in functions[function].regions[0].blocks[0].arguments:
        kind = _imported_type(argument, functions) or argument.type
        if str(kind) == "!hal.buffer_view":
            parameters.append(UNUSED)
            continue
        is_tensor = isinstance(kind, ir.RankedTensorType)
        element = kind.element_type if is_tensor else kind
        if not _is_number(element):
            raise InputError(
                f"argument {argument.arg_number + 1} of @{function} has type {kind}: "
                "only ordinary integers, floats and ranked tensors of them can be passed"
            )
        shape = [size if size >= 0 else None for size in kind.shape] if is_tensor else []
        parameters.append(Parameter(tuple(shape), str(element).lstrip("su"), is_tensor))
    return parameters


def _is_number(kind: ir.Type) -> bool:
    if not isinstance(kind, ir.IntegerType | ir.IndexType | ir.FloatType):
        return False
    try:
        dtype_of(str(kind).lstrip("su"))
    except NoReferenceError:
        return False
    return True


def _is_public(op: ir.OpView) -> bool:
    attributes = op.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def _imported_type(value: ir.Value, functions: dict[str, ir.OpView]) -> ir.Type | None:
    """Follows a buffer view, as PyTorch functions take, to the tensor that it becomes."""
    for use in value.uses:
        user = use.owner
        if user.operation.name == "hal.tensor.import" and use.operand_number == 0:
            return user.attributes["target_encoding"].value
        if user.operation.name in CALLS and user.attributes["callee"].value in functions:
            others = dict(functions)
            callee = others.pop(user.attributes["callee"].value)
            argument = callee.regions[0].blocks[0].arguments[use.operand_number]
            if found := _imported_type(argument, others):
                return found
    return None
