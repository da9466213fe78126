"""Describes a dispatch whose run-time sizes are not known."""

from search_spaces.dispatch import Binding, Dispatch, Symbol


def describe_unsized(dispatch: Dispatch) -> str:
    """Gives the root op and the types of the buffers, such as ``linalg.matmul ?x8xf32, ...``."""
    root = dispatch.root
    op = getattr(root, "name", type(root).__name__.lower()) if root else ""
    reads = ", ".join(_spell(each) for each in dispatch.bindings if each.access == "readonly")
    writes = ", ".join(_spell(each) for each in dispatch.bindings if each.access != "readonly")
    return f"{op} {reads} -> {writes}".strip() if writes else op


def _spell(binding: Binding) -> str:
    sizes = ("?" if isinstance(size, Symbol) else str(size) for size in binding.shape)
    return "x".join([*sizes, binding.element])
