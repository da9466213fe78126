"""Leaves a generator's own schedule out, though it may not ask whether to apply one."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import halide as hl

_OF_FUNCS = (
    *("compute_at", "compute_inline", "compute_root", "store_at", "store_in", "store_root"),
    *("align_bounds", "align_extent", "align_storage", "bound_storage", "fold_storage"),
    *("hoist_storage", "hoist_storage_root", "reorder_storage", "ring_buffer"),
    *("async_", "clone_in", "in_"),
)
"""Those beside the directives of a stage. ``bound`` states a fact about sizes, and so stays."""
_QUESTIONS = ("name", "dump_argument_list")


class _Unmade:
    """Stands for a Func that a directive would have made, and takes any directive."""

    def __getattr__(self, name: str) -> Callable[..., "_Unmade"]:
        return lambda *_, **__: self


@contextlib.contextmanager
def without_directives() -> Iterator[list[Any]]:
    """Makes scheduling calls do nothing, and yields the Funcs that were to be at the root."""
    roots: list[Any] = []

    def ignoring(kind: type, name: str) -> Callable[..., Any]:
        def directive(subject: Any, *_: object, **__: object) -> Any:
            roots.extend([subject] * (name == "compute_root"))
            return _Unmade() if name == "rfactor" or kind is hl.ImageParam else subject

        return directive

    shared = [name for name in vars(hl.Stage) if name[0] != "_" and name not in _QUESTIONS]
    directives = {hl.Stage: shared, hl.Func: [*shared, *_OF_FUNCS], hl.ImageParam: ["in_"]}
    real = {(k, n): vars(k)[n] for k, names in directives.items() for n in names if n in vars(k)}
    try:
        for kind, name in real:
            setattr(kind, name, ignoring(kind, name))
        yield roots
    finally:
        for (kind, name), method in real.items():
            setattr(kind, name, method)
