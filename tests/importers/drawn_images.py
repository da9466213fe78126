"""Cases of the ops on images and signals."""

import math
from dataclasses import replace

import numpy as np

from tests.support.onnx_cases import MS, Case, cases, setting


def window(d, *, dilates=True, rank=None):
    """Gives the sizes of an image, and the attributes of a window."""
    rank = rank or d.one(1, 2, 2, 3)
    taps = [d.int(1, 3) for _ in range(rank)]
    attributes = {"kernel_shape": taps, **d.some(strides=[d.int(1, 3) for _ in taps])}
    if not d.int(0, 2):
        attributes["auto_pad"] = d.one("SAME_UPPER", "SAME_LOWER", "VALID")
        attributes["strides"] = [d.int(1, n) for n in taps]
    else:
        attributes |= d.some(pads=[d.int(0, n - 1) for n in taps * 2])
        attributes |= d.some(dilations=[d.int(1, 2) for _ in taps]) if dilates else {}
    return [d.int(5, 8) for _ in taps], attributes


@cases("Conv", "ConvTranspose")
@cases("FusedConv", domain=MS)
def convolution(d, op):
    (sizes, attributes), (groups, depth, count) = window(d), d.shape(3, 3, 3)
    inner, outer = (count, depth) if op == "ConvTranspose" else (depth, count)
    inputs = [
        d.normal(d.int(1, 2), groups * depth, *sizes),
        d.normal(groups * outer, inner, *attributes["kernel_shape"]),
    ]
    strides = attributes.get("strides", [1] * len(sizes))
    if op == "ConvTranspose":
        wanted = [(n - 1) * step + 1 for n, step in zip(sizes, strides, strict=True)]
        attributes |= d.one(
            {}, {"output_padding": [d.int(0, n - 1) for n in strides]}, {"output_shape": wanted}
        )
    if op == "FusedConv":
        attributes |= d.one(
            {"activation": "Relu"},
            *(
                {"activation": name, "activation_params": [0.2, 0.6]}
                for name in ("Clip", "HardSigmoid")
            ),
        )
    return Case(
        op,
        [*inputs, d.maybe(d.normal(groups * count))],
        {"group": groups, **attributes},
        domain=MS * (op[0] == "F"),
    )


@cases("DeformConv")
def deformed(d, op):
    groups, own, pads = d.int(1, 2), d.int(1, 2), d.flag()
    side = 3 + 2 * pads
    inputs = [
        d.normal(2, 4, 4, 4),
        d.normal(2, 4 // groups, 2, 2),
        d.normal(2, own * 8, side, side),
    ]
    optional = [d.maybe(d.normal(2)), d.maybe(d.positive(2, own * 4, side, side))]
    return Case(op, inputs + optional, {"group": groups, "offset_group": own, "pads": [pads] * 4})


@cases("MaxPool", "AveragePool", "LpPool")
def pool(d, op):
    sizes, attributes = window(d)
    attributes |= {} if "auto_pad" in attributes else d.some(ceil_mode=d.flag())
    own = {"MaxPool": {"storage_order": d.flag()}, "AveragePool": {"count_include_pad": d.flag()}}
    dtype, results = (
        (d.one(np.float32, np.int8, np.uint8), d.int(1, 2)) if op == "MaxPool" else (np.float32, 1)
    )
    x = d.offset(2, 2, *sizes) if dtype is np.float32 else d.ints(1, 100, 2, 2, *sizes, dtype=dtype)
    return Case(op, [x], attributes | own.get(op, {"p": d.int(1, 3)}), results)


@cases("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(d, op):
    return Case(op, [d.offset(2, 3, *d.shape(1, 3))], d.some(p=3) if "Lp" in op else {}, opset=21)


@cases("MaxUnpool")
def unpool(d, op):
    places = d.random.permutation(32)[:8].reshape(1, 2, 2, 2)
    inputs = [d.normal(1, 2, 2, 2), places, d.maybe(setting([1, 2, 5, 5]))]
    return Case(op, inputs, {"kernel_shape": [2, 2], "strides": [2, 2]})


@cases("Col2Im")
def columns(d, op):
    (stride, dilation), pad = d.shape(2, 2, 2), d.flag()
    steps = [(n + 2 * pad - dilation - 1) // stride + 1 for n in (4, 5)]
    attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [pad] * 4}
    return Case(
        op, [d.normal(2, 8, math.prod(steps)), setting([4, 5]), setting([2, 2])], attributes
    )


@cases("Resize")
def resize(d, op):
    x, mode = d.normal(1, 2, d.int(3, 7), d.int(3, 7)), d.one("nearest", "linear", "cubic")
    scales = [d.one(0.5, 0.75, 1, 1.5, 2, 3) for _ in range(2)]
    if not d.int(0, 7):
        return Case(
            op,
            [x, setting([1, 1, *scales], np.float32)],
            {"mode": d.one("nearest", "linear")},
            opset=10,
        )
    ways = (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": (way := d.one(*ways))}
    attributes |= d.some(
        nearest_mode=d.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        extrapolation_value=9.0,
    )
    attributes |= d.some(cubic_coeff_a=-0.5, exclude_outside=d.flag()) if mode == "cubic" else {}
    attributes |= {"antialias": d.flag()} if mode != "nearest" and way == "half_pixel" else {}
    roi = setting([0, 0, 0.1, -0.2, 1, 1, 0.7, 1.1], np.float32) if way == ways[-1] else None
    if d.flag() and roi is None:
        return Case(op, [x, None, setting([1, 1, *scales], np.float32)], attributes)
    if roi is None:
        attributes |= {
            "axes": [3, 2],
            "keep_aspect_ratio_policy": d.one("stretch", "not_larger", "not_smaller"),
        }
    return Case(
        op,
        [x, roi, None, setting([1, 2] * bool(roi) + [d.one(1, 8, 9), d.one(2, 8, 11)])],
        attributes,
    )


@cases("Upsample")
def upsample(d, op):
    scales, mode = (
        [1.0, 1.0, d.one(1.5, 2.0), d.one(1.0, 3.0)],
        {"mode": d.one("nearest", "linear")},
    )
    x = d.normal(1, 2, 3, 4)
    return d.one(
        Case(op, [x], {"scales": scales, **mode}, opset=7),
        Case(op, [x, setting(scales, np.float32)], mode, opset=9),
    )


@cases("GridSample")
@cases("GridSample", domain=MS)
def grid_sample(d, op):
    rank, opset = d.one(2, 2, 3), d.one(16, 20)
    mode = d.one("linear", "nearest", "cubic")
    mode = "bi" * (opset == 16 and mode != "nearest") + mode
    attributes = d.some(
        mode=mode, align_corners=d.flag(), padding_mode=d.one("zeros", "border", "reflection")
    )
    grid = d.normal(2, *d.shape(rank, rank, 3), rank, scale=d.one(0.5, 3))
    return Case(
        op,
        [d.normal(2, 2, *(d.int(2, 5) for _ in range(rank))), grid],
        attributes,
        opset=opset,
        tolerance=1e-4,
    )


@cases("AffineGrid")
def affine_grid(d, op):
    return Case(
        op, [d.normal(2, 2, 3), setting([2, 1, 3, 4], may_vary=False)], {"align_corners": d.flag()}
    )


def _regions(d, count):
    corners = d.normal(count, 2, scale=3) + 3
    return np.concatenate([corners, corners + d.positive(count, 2) * 3], 1)


@cases("RoiAlign")
def roi_align(d, op):
    attributes = d.some(
        mode=d.one("avg", "max"),
        output_height=2,
        output_width=3,
        sampling_ratio=d.int(0, 2),
        spatial_scale=0.5,
    )
    opset = d.one(10, 16)
    attributes |= (
        d.some(coordinate_transformation_mode=d.one("half_pixel", "output_half_pixel"))
        if opset > 10
        else {}
    )
    return Case(
        op,
        [d.normal(2, 2, 6, 7), _regions(d, 3), d.ints(0, 1, 3)],
        attributes,
        opset=opset,
        tolerance=1e-4,
    )


@cases("MaxRoiPool")
def roi_pool(d, op):
    rois = np.concatenate([d.ints(0, 1, 3, 1, dtype=np.float32), _regions(d, 3)], 1)
    return Case(
        op,
        [d.normal(2, 2, 6, 7), rois],
        {"pooled_shape": [2, 4], **d.some(spatial_scale=0.5)},
        opset=21,
    )


@cases("NonMaxSuppression")
def suppression(d, op):
    count = d.one(1, 16, 45)
    boxes = _regions(d, 2 * count).reshape(2, count, 4)[..., d.one([0, 1, 2, 3], [2, 1, 0, 3])]
    is_centred = d.flag()
    boxes = (
        np.concatenate([boxes[..., :2], d.positive(2, count, 2) * 3], 2) if is_centred else boxes
    )
    settings = (
        setting([d.one(0, 3, 2**62)]),
        setting([d.one(0, 0.3)], np.float32),
        setting([d.one(0, 0.5, 9)], np.float32),
    )
    scores = d.ints(-5, 9, 2, d.int(1, 2), count, dtype=np.float32) / 8
    return Case(
        op,
        [np.ascontiguousarray(boxes), scores, *settings[: d.int(1, 3)]],
        {"center_point_box": is_centred},
    )


@cases("DFT")
def dft(d, op):
    length, parts, axis = d.one(5, 8, 12, 600), d.int(1, 2), d.int(1, 2)
    x = np.moveaxis(d.normal(2, length, 2, parts), 1, axis).copy()
    attributes = d.one({}, {"inverse": 1}, {"onesided": int(parts == 1)})
    wanted = d.maybe(setting(d.one(4, 16)))
    old, new = (
        Case(op, [x, wanted], {"axis": axis, **attributes}, opset=17),
        Case(op, [x, wanted, setting(axis)], attributes),
    )
    return replace(d.one(old, new), tolerance=2e-3 if length > 99 else 1e-4)


@cases("STFT")
def stft(d, op):
    length = d.one(8, 10)
    given = d.one(
        [d.positive(length)], [None, setting(length)], [d.positive(length), setting(length)]
    )
    return Case(
        op,
        [d.normal(2, 30, 1), setting(d.int(1, 5)), *given],
        d.some(onesided=d.flag()),
        tolerance=1e-4,
    )


@cases("HannWindow", "HammingWindow", "BlackmanWindow")
def tapers(d, op):
    return Case(op, [setting(d.int(2, 20))], d.some(periodic=d.flag()), slack=1e-6)


@cases("MelWeightMatrix")
def mel(d, op):
    numbers = (d.int(2, 9), d.one(16, 64), 8000)
    return Case(
        op, [*map(setting, numbers), setting(d.one(0, 130), np.float32), setting(3900, np.float32)]
    )
