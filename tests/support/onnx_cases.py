"""Draws single ONNX ops with attributes and data, and compares their import with onnxruntime."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir
import onnxruntime
from onnx import helper, numpy_helper

from dispatch_ir.reference.comparison import typical_size

onnxruntime.set_default_logger_severity(4)

MS = "com.microsoft"
GENERATORS = {}
"""For each op, by its domain and name, a function from a ``Draw`` and that name to a ``Case``."""


def cases(*names, domain=""):
    def register(function):
        GENERATORS.update({(domain, name): function for name in names})
        return function

    return register


@dataclass
class Fixed:
    """An operand that exporters write as a weight. It is an input in some cases all the same."""

    array: np.ndarray
    may_vary: bool = True


@dataclass
class Case:
    """One node. ``slack`` is an absolute error, as of a rounding that flips."""

    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    results: int = 1
    opset: int = 23
    domain: str = ""
    slack: float = 0
    tolerance: float = 2e-5

    def __repr__(self):
        arrays = [getattr(each, "array", each) for each in self.inputs]
        shown = [
            x if x is None else f"{x.dtype}{x.shape}" if x.size > 8 else x.tolist() for x in arrays
        ]
        return f"{self.op}-{self.opset}({shown}, {self.attributes})"


class Draw:
    """Makes the choices of a case, from a seed that Hypothesis gives."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def flag(self):
        return self.int(0, 1)

    def maybe(self, value):
        return self.one(value, None)

    def some(self, **attributes):
        """Leaves some attributes at their defaults."""
        return {name: value for name, value in attributes.items() if self.int(0, 3)}

    def shape(self, least=1, most=4, longest=5):
        return tuple(self.int(1, longest) for _ in range(self.int(least, most)))

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.random.permutation(rank)[: self.int(least, rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def normal(self, *shape, scale=1.0, dtype=np.float32):
        return np.asarray(self.random.standard_normal(shape) * scale, dtype)

    def positive(self, *shape, dtype=np.float32):
        return np.asarray(np.exp(self.random.standard_normal(shape)), dtype)

    def offset(self, *shape, dtype=np.float32):
        """Normal numbers of some scale, which may lie far from zero."""
        return self.normal(*shape, scale=self.one(1e-3, 1, 30), dtype=dtype) + dtype(
            self.one(0, 0, 100, -100)
        )

    def wide(self, *shape, dtype=np.float32, most=4):
        """Floats of many magnitudes with zeros and halves among them, or any integers."""
        if not np.issubdtype(dtype, np.floating):
            ends = (0, 1) if dtype is bool else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            every = self.random.integers(*ends, shape, dtype, endpoint=True)
            return np.asarray(
                np.where(self.mask(*shape), every, self.ints(0, 4, *shape).astype(dtype))
            )
        sizes = 10 ** self.random.uniform(-4, most, shape) * self.random.choice([-1, 1], shape)
        return np.asarray(
            np.where(self.ints(0, 4, *shape) > 0, sizes, self.ints(-5, 5, *shape) / 2), dtype
        )

    def special(self, *shape, dtype=np.float32):
        odd = self.random.choice([np.nan, np.inf, -np.inf, -0.0], shape)
        return np.asarray(np.where(self.ints(0, 5, *shape) > 0, self.wide(*shape), odd), dtype)

    def ints(self, low, high, *shape, dtype=np.int64):
        return np.asarray(self.random.integers(low, high + 1, shape), dtype)

    def mask(self, *shape):
        return self.ints(0, 1, *shape, dtype=bool)

    def broadcast(self, shape):
        return tuple(self.one(n, n, 1) for n in shape[self.int(0, len(shape)) :])


def setting(values, dtype=np.int64, *, may_vary=True):
    return Fixed(np.asarray(values, dtype), may_vary)


def model_of(batch, varies):
    """Joins cases of one opset. ``varies`` tells whether an operand of a case is an input."""
    nodes, feed, weights, outputs = [], {}, [], []
    for number, case in enumerate(batch):
        names = ["" if each is None else f"in{number}_{at}" for at, each in enumerate(case.inputs)]
        for name, each in zip(names, case.inputs, strict=True):
            if each is not None and varies(number, each):
                feed[name] = getattr(each, "array", each)
            elif each is not None:
                weights.append(numpy_helper.from_array(getattr(each, "array", each), name))
        while names and not names[-1]:
            names.pop()
        results = [f"out{number}_{at}" for at in range(case.results)]
        nodes.append(
            helper.make_node(case.op, names, results, domain=case.domain, **case.attributes)
        )
        outputs += [onnx.ValueInfoProto(name=name) for name in results]
    typed = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    opsets = [helper.make_opsetid("", batch[0].opset), helper.make_opsetid(MS, 1)]
    graph = helper.make_graph(nodes, "cases", typed, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def on_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def expected_of(case):
    """Gives ``None`` for a form that onnxruntime does not take."""
    try:
        return on_onnxruntime(*model_of([case], lambda _, each: getattr(each, "may_vary", True)))
    except Exception:  # It has no class for its errors.
        return None


def as_ir(model):
    return onnx_ir.from_proto(model)


def fault_of(case, found, expected):
    """Says how some results differ from onnxruntime's, if they do."""
    for position, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            kinds = f"{got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
            return f"{case}: result {position} is {kinds}"
        if wanted.dtype.kind != "f" and not case.slack:
            is_wrong = got != wanted
        else:
            a, b = got.astype(np.float64), wanted.astype(np.float64)
            share = max(case.tolerance, 4e-3 * (wanted.dtype == np.float16)) * (
                wanted.dtype.kind == "f"
            )
            floor = case.slack + share * min(typical_size(np.abs(b[np.isfinite(b)])), 1e3) + 1e-7
            is_wrong = ~np.isclose(a, b, share, floor, equal_nan=True)
        if is_wrong.any():
            values = f"{got[is_wrong][:4]} for {wanted[is_wrong][:4]}"
            return f"{case}: result {position} has {values}, at {np.argwhere(is_wrong)[:2]}"
    return None
