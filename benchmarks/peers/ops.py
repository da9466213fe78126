"""What other libraries do for some of the example kernels, each with its own op and layout."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.peers.side import Loader, Side
from benchmarks.peers.sides import joined, onnxruntime_session
from dispatch_ir.sample import Array


def _on_numpy(function: Callable[..., Any], inputs: Sequence[Array]) -> Side:
    call = partial(function, *inputs)
    return Side(call, joined(call()), f"NumPy {np.__version__}")


def _on_torch(function: Callable[..., Any], inputs: Sequence[Array]) -> Side:
    import torch

    def given(array: Array) -> Any:
        is_brain = array.dtype.name == "bfloat16"
        return (
            torch.tensor(array.astype(np.float32)).bfloat16() if is_brain else torch.tensor(array)
        )

    torch.set_num_threads(1)
    call = partial(function, torch, *map(given, inputs))
    results = [(x.float() if x.dtype == torch.bfloat16 else x).numpy() for x in call()]
    return Side(call, joined(results), f"PyTorch {torch.__version__}")


def _numpy_scatter(total: Array, rows: Array, updates: Array) -> list[Array]:
    total = total.copy()
    for row, update in zip(rows, updates, strict=True):  # It beats np.add.at.
        total[row] += update
    return [total]


def _numpy_top_k(logits: Array) -> list[Array]:
    row = logits.ravel()
    places = np.argpartition(row, -4)[-4:]
    return [np.sort(row[places])[::-1]]


def _numpy_rope(x: Array, turn: Array) -> list[Array]:
    return [(x.view(np.complex64) * turn.view(np.complex64)[:, None]).view(np.float32)]


def _numpy_cumsums(x: Array) -> list[Array]:
    return [np.cumsum(x, axis=1), np.cumsum(x[:, ::-1], axis=1)[:, ::-1]]


def _numpy_rfft(frames: Array) -> list[Array]:
    return [np.fft.rfft(frames)]


def _torch_scatter(_: Any, total: Any, rows: Any, updates: Any) -> list[Any]:
    return [total.index_add(0, rows, updates)]


def _torch_top_k(torch: Any, logits: Any) -> list[Any]:
    return [torch.topk(logits, 4).values.ravel()]


def _torch_rope(torch: Any, x: Any, turn: Any) -> list[Any]:
    return [torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(turn)[:, None])]


def _torch_cumsums(_: Any, x: Any) -> list[Any]:
    return [x.cumsum(1), x.flip(1).cumsum(1).flip(1)]


def _torch_rfft(torch: Any, frames: Any) -> list[Any]:
    return [torch.fft.rfft(frames)]


def _torch_attention(torch: Any, *operands: Any) -> list[Any]:
    return [torch.nn.functional.scaled_dot_product_attention(*operands, enable_gqa=True)]


_Step = tuple[str, Sequence[Any], dict[str, Any]]
"""An ONNX op, its constant operands after the first, and its attributes."""


def _on_onnxruntime(x: Array, steps: Sequence[_Step], restore: Callable[[Array], Array]) -> Side:
    """Runs a chain of ops, with weights that it may pack. ``restore`` is not timed."""
    import onnxruntime
    from onnx import helper, numpy_helper

    nodes, weights = [], list[Any]()
    for at, (op, operands, attributes) in enumerate(steps):
        own = [numpy_helper.from_array(np.asarray(w), f"w{at}_{n}") for n, w in enumerate(operands)]
        names, weights = [f"x{at}", *(w.name for w in own)], weights + own
        nodes.append(helper.make_node(op, names, [f"x{at + 1}"], **attributes))
    given = helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    result = helper.make_empty_tensor_value_info(f"x{len(steps)}")
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "op", [given], [result], weights)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    call = partial(onnxruntime_session(model.SerializeToString(), 1).run, None, {"x0": x})
    return Side(call, restore(call()[0]), f"onnxruntime {onnxruntime.__version__}")


def _channels_first(image: Array) -> Array:
    return np.ascontiguousarray(image.transpose(0, 3, 1, 2))


def _channels_last(image: Array) -> Array:
    return image.transpose(0, 2, 3, 1)


def _filters(taps: Array) -> Array:
    return np.ascontiguousarray(taps.transpose(2, 0, 1)[:, None])


def _softmax(inputs: Sequence[Array]) -> Side:
    return _on_onnxruntime(inputs[0], [("Softmax", [], {})], np.asarray)


def _max_pool(inputs: Sequence[Array]) -> Side:
    window = {"kernel_shape": [3, 3], "strides": [2, 2]}
    return _on_onnxruntime(inputs[0], [("MaxPool", [], window)], np.asarray)


def _dilated_depthwise(inputs: Sequence[Array]) -> Side:
    image, taps = inputs
    window = {"dilations": [4, 4], "pads": [4] * 4, "group": taps.shape[-1]}
    return _on_onnxruntime(
        _channels_first(image), [("Conv", [_filters(taps)], window)], _channels_last
    )


def _ragged_depthwise(inputs: Sequence[Array]) -> Side:
    image, taps = (each.view(np.uint8) for each in inputs)
    step = "ConvInteger", [_filters(taps)], {"group": taps.shape[-1]}
    return _on_onnxruntime(_channels_first(image), [step], _channels_last)


def _quantized_depthwise(inputs: Sequence[Array]) -> Side:
    (image, taps, bias), one = inputs, np.float32(1)
    step = np.float32(2**40 / 1_200_000_000)
    operands = [one, np.int8(-128), _filters(taps), one, np.int8(31), step, np.int8(0), bias]
    layout = {"group": taps.shape[-1], "channels_last": 1, "domain": "com.microsoft"}
    return _on_onnxruntime(image, [("QLinearConv", operands, layout)], np.asarray)


def _requantizing_transpose(inputs: Sequence[Array]) -> Side:
    steps: list[_Step] = [
        ("Transpose", [], {"perm": [0, 2, 1]}),
        ("DequantizeLinear", [np.float32(1_500_000_000 / 2**31)], {}),
        ("QuantizeLinear", [np.float32(1), np.int8(0)], {}),
    ]
    return _on_onnxruntime(inputs[0], steps, np.asarray)


def _packing_transpose(inputs: Sequence[Array]) -> Side:
    """Gets its input padded, and ends with ``f16``, since it returns no ``bf16`` to NumPy."""
    padded = np.pad(inputs[0], [(0, -len(inputs[0]) % 16), (0, 0), (0, 0)])
    tiles = padded.reshape(-1, 16, padded.shape[1], padded.shape[2] // 2, 2)
    steps: list[_Step] = [("Cast", [], {"to": 10}), ("Transpose", [], {"perm": [2, 0, 3, 1, 4]})]
    return _on_onnxruntime(tiles, steps, np.asarray)


def _four_bit_product(inputs: Sequence[Array]) -> Side:
    codes, scales, offsets, x = inputs
    nibbles = codes.view(np.uint8) & 15
    sizes = {"K": x.size, "N": len(codes), "block_size": x.shape[1], "domain": "com.microsoft"}
    operands = [nibbles[..., ::2] | nibbles[..., 1::2] << 4, scales.ravel(), offsets.ravel()]
    return _on_onnxruntime(x.reshape(1, -1), [("MatMulNBits", operands, sizes)], np.ravel)


def _both(on_numpy: Callable[..., Any], on_torch: Callable[..., Any]) -> list[Loader]:
    return [partial(_on_numpy, on_numpy), partial(_on_torch, on_torch)]


PEERS: dict[str, list[Loader]] = {
    "scatter_add_rows_f16": _both(_numpy_scatter, _torch_scatter),
    "topk_logits_f16": _both(_numpy_top_k, _torch_top_k),
    "rfft_frames": _both(_numpy_rfft, _torch_rfft),
    "rope_complex_dynamic": _both(_numpy_rope, _torch_rope),
    "cumsum_both_ways": _both(_numpy_cumsums, _torch_cumsums),
    "attention_gqa_masked_bf16": [partial(_on_torch, _torch_attention)],
    "softmax_rows": [_softmax],
    "maxpool_nchw": [_max_pool],
    "depthwise_nhwc_dilated": [_dilated_depthwise],
    "depthwise_u8_ragged": [_ragged_depthwise],
    "depthwise_i8_requantize": [_quantized_depthwise],
    "transpose_requantize_i8": [_requantizing_transpose],
    "transpose_pack_bf16_dynamic": [_packing_transpose],
    "dequant_i4_matvec": [_four_bit_product],
}
