"""Loads what lowering-tuner exported, and calls it as onnxruntime calls a model.

This file needs only NumPy and ``iree-base-runtime``, and each export has a copy of it:

    from tuned.loader import load

    session = load("tuned")
    (logits,) = session.run(None, {"input_ids": ids, "attention_mask": mask})
"""

import contextlib
import functools
import json
import mmap
import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from iree import runtime as rt
from iree.runtime.flags import parse_flags

_FORMAT_VERSION = _SIGNATURE_VERSION = 1
_KINDS = {
    "bool": "BOOL_8",
    "bfloat16": "BFLOAT_16",
    "complex64": "COMPLEX_64",
    "complex128": "COMPLEX_128",
}
_KINDS |= {f"float{bits}": f"FLOAT_{bits}" for bits in (16, 32, 64)}
_KINDS |= {f"{u}int{bits}": f"{u.upper()}INT_{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
_ELEMENTS = {name: int(getattr(rt.HalElementType, kind)) for name, kind in _KINDS.items()}
_DTYPES = {element: name for name, element in _ELEMENTS.items()}
_ONNX_NAMES = {"float32": "float", "float64": "double"}
_MEMORY = int(rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE)
_USAGE = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING)
_STATUS_SOURCE = re.compile(r"\S+\.(?:c|cc|h|inl):\d+: |<vm>:0: ")
_MOST_SHAPES = 6
_POOL: dict[str, int] = {}
"""IREE has one pool of workers in a process, so the first session with several sets its size."""


class LoadError(RuntimeError):
    """A folder has no export that this machine can run."""


@dataclass(frozen=True)
class Port:
    """An input or an output. A size is a number, or a name or ``None`` if any will do.

    Attributes:
        dtype: As NumPy names it. An export that records no types has ``None``.
        cache: For a fixed cache, the position of the same buffer on the other side.
    """

    name: str
    dtype: str | None = None
    shape: list[Any] | None = None
    cache: int | None = None

    @property
    def type(self) -> str:
        """As onnxruntime spells it."""
        return f"tensor({_ONNX_NAMES.get(self.dtype or '', self.dtype)})"

    def fitted(self, value: Any) -> Any:
        """Gives a value as an array, or says why it does not fit."""
        array = (
            value
            if isinstance(value, np.ndarray)
            else np.asarray(value, self.dtype and _dtype(self.dtype))
        )
        if self.dtype and array.dtype != _dtype(self.dtype):
            raise ValueError(
                f"input '{self.name}' takes {self.dtype}, not {array.dtype}: convert it"
            )
        if self.shape is not None and list(array.shape) != self.shape:
            pairs = zip(self.shape, array.shape, strict=False)
            if array.ndim != len(self.shape) or any(a != b for a, b in pairs if isinstance(a, int)):
                raise ValueError(
                    f"input '{self.name}' takes the shape {self.shape}, not {list(array.shape)}: "
                    "to leave a size open, export the model with two --call that differ in it"
                )
        return array


def load(
    folder: str | os.PathLike[str], *, threads: int | None = None, function: str | None = None
) -> "Session":
    """Loads the fastest export in a folder that this CPU can run.

    Args:
        threads: The most that a call may use. By default, one for each core of this process.
        function: For a program that has several.

    Raises:
        LoadError: If there is no such export.
    """
    root, most = Path(folder), len(os.sched_getaffinity(0)) if threads is None else threads
    if most < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    files = [*root.glob("configs.json")] or sorted(root.glob("[!.]*/configs.json"))
    if not files:
        raise LoadError(f"{root} holds no export: give the folder that was passed to --out")
    exports, reasons = {file.parent: _read(file) for file in files}, []
    are_timed = all(each.get("cost") for each in exports.values())

    def rank(place: Path) -> tuple[int, float]:
        target = exports[place]["target"]
        spare = most - target["threads"]
        return spare if spare >= 0 else most - spare, exports[place]["cost"] if are_timed else -len(
            target["features"]
        )

    for place in sorted(exports, key=rank):
        try:
            return Session(place, exports[place], most, function)
        except LoadError as error:
            reasons.append(f"{place.name}: {error}")
    raise LoadError(f"no export in {root} can be loaded here ({'; '.join(reasons)})")


@dataclass
class _Cache:
    """The buffers of a fixed cache, by the position of their input, and how much they hold."""

    buffers: dict[int, Any] = field(default_factory=dict)
    length: int = 0


class Session:
    """A loaded export. Any number of threads may call it at once.

    Attributes:
        folder: That of the target which was chosen.
        threads: How many a call uses.
    """

    def __init__(
        self, folder: Path, configs: Mapping[str, Any], most: int, function: str | None
    ) -> None:
        target = configs["target"]
        self.folder, self.threads = folder, min(most, target["threads"])
        self._configs, self._lock = configs, threading.Lock()
        if not (folder / "module.vmfb").is_file():
            raise LoadError("it has no module.vmfb: write it again with `tuner export`")
        if not (folder / "cpu_check.mlir").is_file() and (lacking := _lacking(target["features"])):
            raise LoadError(f"this CPU lacks {lacking}, which the module needs")
        if self.threads > 1:
            self.threads = _POOL.setdefault("threads", self.threads)
        self._instance, self._device = _device(self.threads, target.get("worker_memory_bytes"))
        self._allocator = self._device.allocator
        try:
            self._module = rt.VmModule.wrap_buffer(
                self._instance, _in_huge_pages(folder / "module.vmfb")
            )
            self._archives = dict(map(self._archive, configs.get("archives", ())))
            self._idle = [self._context()]
        except (OSError, RuntimeError, ValueError) as error:
            raise LoadError(_cause(error)) from None
        name = function or configs["program"]["function"]
        self._function = self._module.lookup_function(name)
        if self._function is None:
            raise LoadError(f"it has no function '{name}'")
        self._read_signature(self._function.reflection)

    def _archive(self, named: str) -> tuple[str, Any]:
        scope, _, file = named.partition("=")
        entries, beside = rt.ParameterIndex(), self.folder / Path(file or "weights.irpa").name
        if file:
            entries.load(str(beside) if beside.is_file() else file)
        else:
            entries.load_from_file_handle(rt.FileHandle.wrap_memory(_in_huge_pages(beside)), "irpa")
        return scope, entries

    def _context(self) -> Any:
        imports = [rt.create_hal_module(self._instance, self._device)]
        providers = [entries.create_provider(scope) for scope, entries in self._archives.items()]
        if providers:
            imports.append(rt.create_io_parameters_module(self._instance, *providers))
        return rt.VmContext(self._instance, [*imports, self._module])

    def _read_signature(self, reflection: Mapping[str, str]) -> None:
        """What is not a model, or is from an earlier release, has inputs only by position."""
        signature = json.loads(reflection.get("tuner.signature", "{}"))
        if signature.get("version", 0) > _SIGNATURE_VERSION:
            raise LoadError("it is from a newer release: use the loader.py that came with it")
        declared = reflection.get("iree.abi.declaration", "").partition(" -> ")
        self._inputs, self._outputs = (
            [Port(**each) for each in signature.get(side, ())]
            or [Port(f"{side[:-1]}{n}") for n in range(len(re.findall(r"%\w+: ", text)))]
            for side, text in zip(("inputs", "outputs"), declared[::2], strict=True)
        )
        sizes = (size for port in self._inputs for size in port.shape or ())
        self._is_dynamic = not signature or not all(isinstance(size, int) for size in sizes)
        self._shapes: set[object] = set()
        self._metadata, self._step = signature.get("metadata", {}), signature.get("step")
        self._cache = _Cache() if self._step is not None else None
        self._is_shared = signature.get("keeps_state", True) or self._cache is not None
        own = self._inputs[:-1] if self._cache else self._inputs
        self._fed = [port for port in own if port.cache is None or not self._cache]
        self._returned = {
            port.name: position
            for position, port in enumerate(self._outputs)
            if port.cache is None or not self._cache
        }

    def get_inputs(self) -> list[Port]:
        """Leaves out a fixed cache, which the session owns."""
        return list(self._fed)

    def get_outputs(self) -> list[Port]:
        return [self._outputs[position] for position in self._returned.values()]

    def get_modelmeta(self) -> SimpleNamespace:
        """Has the model's ``custom_metadata_map``."""
        return SimpleNamespace(custom_metadata_map=dict(self._metadata))

    def get_providers(self) -> list[str]:
        return ["CPUExecutionProvider"]

    @property
    def cache_length(self) -> int:
        """The entries that a fixed cache holds. Set it lower to forget the last ones, or all."""
        return self._cache.length if self._cache else 0

    @cache_length.setter
    def cache_length(self, length: int) -> None:
        with self._lock:
            if not 0 <= length <= self.cache_length:
                raise ValueError(
                    f"the cache holds {self.cache_length} entries, and cannot keep {length}"
                )
            if self._cache:
                self._cache.length = length

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any] | Sequence[Any]
    ) -> list[Any]:
        """Gives some outputs, or with ``None`` all. Inputs come by name, or in their order.

        Raises:
            ValueError: If a name, a shape or a type is wrong.
            RuntimeError: If the module refuses the call.
        """
        try:
            wanted = [
                self._returned[name] for name in output_names or ()
            ] or self._returned.values()
        except KeyError as error:
            raise ValueError(
                f"there is no output {error}: ask for {list(self._returned)}"
            ) from None
        values = self._values(input_feed)
        if self._is_shared:
            with self._lock:
                results = (
                    self._with_cache(values, self._cache) if self._cache else self._call(values)
                )
        else:
            results = self._call(values)
        return [
            _array(results, position)
            for position in (wanted if self._outputs else range(len(results)))
        ]

    def _values(self, feed: Mapping[str, Any] | Sequence[Any]) -> list[Any]:
        is_named = type(feed) is dict or isinstance(feed, Mapping)
        if not self._inputs:  # PyTorch's functions declare none.
            return list(feed.values() if isinstance(feed, Mapping) else feed)
        try:
            given: Any = [feed[port.name] for port in self._fed] if is_named else feed  # type: ignore[call-overload]
        except KeyError:
            given = None
        if given is None or len(feed) != len(self._fed):
            found = list(feed) if is_named else f"{len(feed)} values"
            raise ValueError(f"the inputs are {[port.name for port in self._fed]}, not {found}")
        return [
            port.fitted(value) if port.dtype else value
            for port, value in zip(self._fed, given, strict=True)
        ]

    def _with_cache(self, values: Sequence[Any], cache: _Cache) -> Any:
        rest, arguments = iter(values), list[Any]()
        for position, port in enumerate(self._inputs[:-1]):
            if port.cache is not None and position not in cache.buffers:
                cache.buffers[position] = self._uploaded(
                    np.zeros(self._capacity(position), _dtype(port.dtype))
                )
            arguments.append(next(rest) if port.cache is None else cache.buffers[position])
        results = self._call([*arguments, np.empty(cache.length, np.int64)])
        for position in cache.buffers:
            cache.buffers[position] = results.get_as_object(
                self._inputs[position].cache, rt.HalBufferView
            )
        cache.length += (
            self._step
            if isinstance(self._step, int)
            else arguments[self._step[0]].shape[self._step[1]]
        )
        return results

    def _capacity(self, position: int) -> list[int]:
        shape = self._inputs[position].shape or []
        if not all(isinstance(size, int) for size in shape):
            raise ValueError("the cache has no one shape: export it with the same in each --call")
        return shape

    def _call(self, values: Sequence[Any]) -> Any:
        if self._is_dynamic:
            self._note(tuple([each.shape for each in values if isinstance(each, np.ndarray)]))
        arguments, results = rt.VmVariantList(len(values)), rt.VmVariantList(len(self._outputs))
        for value in values:
            if isinstance(value, np.ndarray):
                arguments.push_ref(self._uploaded(value))
            elif isinstance(value, rt.HalBufferView):
                arguments.push_ref(value)
            elif isinstance(value, float | np.floating):
                arguments.push_float(float(value))
            else:
                arguments.push_int(int(value))
        try:
            context = self._idle.pop()
        except IndexError:  # A context takes one call at a time.
            context = self._context()
        try:
            context.invoke(self._function, arguments, results)
        except (RuntimeError, ValueError, IndexError) as error:
            raise RuntimeError(f"the module refuses the call: {_cause(error)}") from None
        finally:
            self._idle.append(context)
        return results

    def _note(self, shapes: object) -> None:
        """The allocator keeps the buffers of every size that it has seen, until it is trimmed."""
        if shapes not in self._shapes and len(self._shapes) >= _MOST_SHAPES:
            self._shapes.clear()
            self._allocator.trim()
        self._shapes.add(shapes)

    def _uploaded(self, array: Any) -> Any:
        element = _element(array.dtype)
        data = np.ascontiguousarray(array) if array.size else np.zeros(1, np.uint8)
        buffer = self._allocator.allocate_buffer_copy(
            _MEMORY, _USAGE, self._device, data.view(np.uint8) if array.dtype.kind == "V" else data
        )
        return rt.HalBufferView(buffer, array.shape, element)


def _read(file: Path) -> dict[str, Any]:
    try:
        configs: dict[str, Any] = json.loads(file.read_text(encoding="utf-8-sig"))
        is_newer = configs["format_version"] > _FORMAT_VERSION
        is_whole = is_newer or (
            configs["target"]["threads"] > 0 and "function" in configs["program"]
        )
    except (OSError, ValueError, KeyError, TypeError):
        is_newer = is_whole = False
    if is_newer:
        raise LoadError(f"{file} is from a newer release: use the loader.py that came with it")
    if not is_whole:
        raise LoadError(f"{file} is damaged: write it again with `tuner export`")
    return configs


@functools.cache
def _device(threads: int, worker_bytes: int | None) -> tuple[Any, Any]:
    """Gives what the module was timed on. It lives as long as any array that it has returned."""
    if threads > 1:
        parse_flags(
            f"--task_topology_group_count={threads}",
            f"--task_worker_local_memory={worker_bytes or 1}",
        )
    driver = rt.get_driver(f"local-{'task' if threads > 1 else 'sync'}")
    return rt.VmInstance(), driver.create_default_device(["caching"])


def _lacking(features: Sequence[str]) -> str | None:
    """A module of an earlier release does not ask its CPU, so this does for the vector sets."""
    listed = set(Path("/proc/cpuinfo").read_text().replace("_", "").split())
    return next(
        (each for each in features if each.startswith(("avx", "sve")) and each not in listed), None
    )


@functools.cache
def _dtype(name: str) -> Any:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


@functools.cache
def _element(dtype: Any) -> int:
    if dtype.name not in _ELEMENTS or not dtype.isnative:
        raise ValueError(f"an array of {dtype} cannot be passed: convert it")
    return _ELEMENTS[dtype.name.removeprefix("u")]


def _array(results: Any, position: int) -> Any:
    """An array shares the memory of its result, which no later call touches."""
    try:
        view = results.get_as_object(position, rt.HalBufferView)
    except ValueError:
        return results.get_variant(position)
    dtype, shape = _dtype_of(view.element_type), view.shape
    if 0 in shape:
        return np.empty(shape, dtype)
    if dtype.kind == "V":
        return view.map().asarray([view.byte_length], np.dtype(np.uint8)).view(dtype).reshape(shape)
    return view.map().asarray(shape, dtype)


@functools.cache
def _dtype_of(element: Any) -> Any:
    return _dtype(_DTYPES[int(element)])


def _in_huge_pages(path: Path) -> mmap.mmap:
    """Weights stream faster from huge pages, which a mapped file does not get."""
    memory = mmap.mmap(-1, path.stat().st_size, access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    with path.open("rb") as file:
        file.readinto(memory)
    return memory


def _cause(error: Exception) -> str:
    return _STATUS_SOURCE.split(str(error))[:2][-1].strip().partition("\n")[0].rstrip("; ")
