"""The whole layers that onnxruntime's quantizer writes."""

from collections.abc import Sequence

from importers.onnx.definitions import MICROSOFT, op
from importers.onnx.ops.fused import SelfAttention, embed_layer_normalization
from importers.onnx.ops.quantization import (
    dequantize,
    dynamic_quantize_matmul,
    matmul_integer_to_float,
)
from importers.onnx.ops.recurrent import Recurrence, lstm_update, summed_biases
from importers.onnx.ops.recurrent_steps import time_of
from importers.onnx.ops.shapes import pieces
from importers.tensors.arithmetic import reduce_axes
from importers.tensors.control import loop
from importers.tensors.movement import pick, reshape, resolved, stack
from importers.tensors.nests import MAX, full, generate
from importers.tensors.scalars import F32, I64, Scalar, clamp, scalar, where
from importers.tensors.values import Point, Tensor, volume


@op("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    layer: SelfAttention,
    results: int,
) -> tuple[Tensor, ...]:
    widths = [weights.shape[1] // 3] * 3

    def thirds(t: Tensor | None) -> Sequence[Tensor | None]:
        return pieces(t, t.rank - 1, widths) if t and volume(t.shape) != 1 else [t] * 3

    projected = [
        matmul_integer_to_float(x, w, x_scale, s, x_zero, z, b)
        for w, s, z, b in zip(*map(thirds, (weights, scale, zero, bias)), strict=True)
        if w and s
    ]
    return layer.attend(projected, mask, past, None, results)


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embedding(
    ids: Tensor, kinds: Tensor | None, *operands: Tensor | None, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    """Five tables and the mask come first, then the tables' scales, and then their zero points."""
    grids = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    words, places, segments, gamma, beta = (x and s and dequantize(x, s, z) for x, s, z in grids)
    assert words and places and gamma and beta
    tables = words, places, segments, gamma, beta
    return embed_layer_normalization(ids, kinds, *tables, operands[5], epsilon=epsilon)[:2]


@op("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    *grids: Tensor,
    input_forget: int = 0,
    recurrence: Recurrence,
) -> tuple[Tensor, ...]:
    """Each step rounds the whole batch's state to one grid, so the rows go in lockstep."""
    (steps, batch, _), units, zero = x.shape, r.shape[1], scalar(0, F32)
    ends = resolved(lengths, [batch]) if lengths else full([batch], scalar(steps))
    if lengths:
        longest, whole = reduce_axes(MAX, ends, [0]), x
        x = generate(x.shape, lambda at: where(longest[()].to(I64) > at[0], whole[at], 0))

    def run(side: int, is_backward: bool) -> list[Tensor]:
        def place(step: Scalar | int, row: Scalar | int) -> Scalar:
            return time_of(scalar(step), clamp(ends[row].to(I64), 0, steps), is_backward)

        w_scale, w_zero, r_scale, r_zero = (pick(each, 0, side) for each in grids)
        shift = b and summed_biases(reshape(pick(b, 0, side), (2, 4 * units)))
        given = dynamic_quantize_matmul(x, pick(w, 0, side), w_scale, w_zero, shift)
        update = lstm_update(recurrence, side, bool(input_forget), bool(peepholes))

        def step(
            number: Scalar, state: Sequence[Tensor]
        ) -> tuple[Scalar, Sequence[Tensor], Sequence[Tensor]]:
            def while_running(at: Point, value: Scalar, otherwise: Scalar, ago: int = 0) -> Scalar:
                is_due = ends[at[0]].to(I64) + ago > number
                return where(is_due, value, otherwise) if lengths else value

            def output(t: Tensor, ago: int) -> Tensor:
                return generate(t.shape, lambda at: while_running(at, t[at], zero, ago))

            before = output(state[0], 1) if lengths else state[0]
            own = dynamic_quantize_matmul(before, pick(r, 0, side), r_scale, r_zero)

            def updated(at: Point, name: str) -> Scalar:
                (row, unit), time = at, place(number, at[0])
                columns, named = [unit + n * units for n in range(4)], {"c": state[1][at]}
                for n in range(3) if peepholes else ():
                    assert peepholes
                    named[f"peephole {n}"] = peepholes[side, columns[n]]
                sums = [own[row, k] for k in columns], [given[time, row, k] for k in columns]
                return update(*sums, named.__getitem__)[f"next {name}"]

            def following(name: str, old: Tensor) -> Tensor:
                return generate(old.shape, lambda at: while_running(at, updated(at, name), old[at]))

            new = list(map(following, "hc", state))
            return scalar(True), new, [output(new[0], 0) if lengths else new[0]]

        def initial(t: Tensor | None) -> Tensor:
            first = resolved(pick(t, 0, side), (batch, units)) if t else full((batch, units), zero)
            return generate(first.shape, lambda at: where(ends[at[0]] > 0, first[at], 0))

        last, [rows] = loop(steps, scalar(True), [initial(h), initial(c)], step)
        shape = steps, batch, units
        return [
            generate(shape, lambda at: rows[place(at[0], at[1]), at[1], at[2]]),
            *last,
        ]

    outputs, *lasts = zip(*(run(*each) for each in enumerate(recurrence.directions)), strict=True)
    return stack(outputs, 1), *(stack(each, 0) for each in lasts)
