"""Loads each library's side of a duel. A process imports only the library that it runs."""

import importlib.metadata
from collections.abc import Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.side import Side
from benchmarks.peers.tvm_search import Search
from dispatch_ir.sample import Array, Value


def iree_side(module: bytes, name: str, threads: int, inputs: Sequence[Array]) -> Side:
    """Calls a function of a ``.vmfb``, which allocates its result each time."""
    from executors.runtime.device import Device, values_of

    function = Device.for_threads(threads).load(module, name)
    arguments = function.arguments(inputs)
    result = joined(values_of(function.call(arguments)))
    return Side(partial(function.repeat, repeat(arguments), 1), result)


def session_side(folder: Path, names: Sequence[str], threads: int, inputs: Sequence[Array]) -> Side:
    """Calls an export through the loader, which like onnxruntime takes and gives NumPy's arrays."""
    import tuner

    feed = dict(zip(names, inputs, strict=True))
    call = partial(tuner.load(folder, threads=threads).run, None, feed)
    return Side(call, joined(call()))


def blas_side(threads: int, inputs: Sequence[Array]) -> Side:
    """Multiplies two matrices with NumPy's BLAS into a preallocated result."""
    import threadpoolctl

    left, right = map(_aligned, inputs)
    result = _aligned(left @ right)
    blas = next(each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas")
    if blas["num_threads"] != threads:
        raise ValueError(f"the BLAS runs on {blas['num_threads']} threads, not on {threads}")
    version = f"{blas['internal_api']} {blas['version']}, core {blas.get('architecture')}"
    return Side(partial(np.matmul, left, right, out=result), result, version)


def tvm_side(search: Search, inputs: Sequence[Array]) -> Side:
    """Calls the best code of a search, with a preallocated result."""
    import tvm

    module = tvm.runtime.load_module(search.library)
    result = np.zeros(search.result_shape, search.result_dtype)
    tensors = [tvm.runtime.tensor(each) for each in (*inputs, result)]
    call = partial(module["main"], *tensors)
    call()
    return Side(call, tensors[-1].numpy(), search.version)


def onnxruntime_session(model: Path | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def plain_session(model: Path | bytes) -> Any:
    """Runs a model as it is written, with none of onnxruntime's fused or saturating kernels."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options)


def onnxruntime_side(model: Path, inputs: Sequence[Array], threads: int = 1) -> Side:
    """Runs an ONNX model with all of onnxruntime's graph optimizations."""
    import onnxruntime

    session = onnxruntime_session(model, threads)
    feed = dict(zip((each.name for each in session.get_inputs()), inputs, strict=True))
    call = partial(session.run, None, feed)
    return Side(call, joined(call()), f"onnxruntime {onnxruntime.__version__}")


def litert_side(model: Path, inputs: Sequence[Array], threads: int = 1) -> Side:
    """Runs a TFLite model with LiteRT's default delegate."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=threads)
    interpreter.allocate_tensors()
    for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    result = joined(
        [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]
    )
    version = importlib.metadata.version("ai-edge-litert")
    return Side(interpreter.invoke, result, f"LiteRT {version}")


def openvino_side(
    model: Path, inputs: Sequence[Array], threads: int = 1, is_exact: bool = True
) -> Side:
    """Runs an ONNX or TFLite model. Unless it is to be exact, it takes ``bf16`` where it can."""
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads} | (
        {"INFERENCE_PRECISION_HINT": "f32"} if is_exact else {}
    )
    request = openvino.Core().compile_model(str(model), "CPU", settings).create_infer_request()
    call = partial(request.infer, list(inputs), share_inputs=True, share_outputs=True)
    version = importlib.metadata.version("openvino")
    return Side(call, joined(list(call().values())), f"OpenVINO {version}")


def joined(results: Sequence[Value]) -> Array:
    """Makes one array of all results."""
    arrays = [np.array(each) for each in results]
    return np.concatenate([each.ravel() for each in arrays]) if arrays[1:] else arrays[0]


def _aligned(array: Array) -> Array:
    """Copies an array to the start of a cache line, where IREE has its buffers too."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
