"""The whole models that are measured."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import exporting
from benchmarks.catalog import Kernel
from benchmarks.tuning import COMPILE_TIMEOUT
from dispatch_ir.sample import Array
from importers import formats
from importers.running import import_model
from tuner.errors import InputError
from tuner.frontend.binding import CallShapes

PEER, OPENVINO = "peer", "OpenVINO"


@dataclass(frozen=True)
class Model:
    """A model's file, which is in ``--models`` unless it has a Hugging Face ``repository``.

    Attributes:
        bounds: Each input lies in this range of integers, if the whole of its type will not do.
        make: Writes the file if it is missing.
        peer_model: The model that the peers run, if they cannot read this one.
        peers: Those that open it. ``PEER`` is the runtime of its format.
        quantizes: Whether floats are rounded to integers inside it, so that right results differ.
    """

    file: str
    inputs: tuple[str, ...]
    repository: str | None = None
    bounds: tuple[tuple[int, int], ...] = ()
    make: Callable[[Path], None] | None = None
    peer_model: str | None = None
    peers: tuple[str, ...] = (PEER, OPENVINO)
    quantizes: bool = False

    def kernel(self, folder: Path) -> Kernel:
        """Finds, makes or downloads the file."""
        if self.make and not (folder / self.file).exists():
            self.make(folder / self.file)
        if self.repository is None:
            return Kernel((folder / self.file).resolve(strict=True), self.inputs)
        from huggingface_hub import hf_hub_download

        return Kernel(Path(hf_hub_download(self.repository, self.file)), self.inputs)

    def values(self, kernel: Kernel) -> Sequence[Array]:
        """Gives seeded inputs."""
        random, shapes = np.random.default_rng(0), (each.shape for each in kernel.values)
        bounded = zip(self.bounds, shapes, strict=False)
        return [random.integers(*bound, shape) for bound, shape in bounded] or kernel.values


_MINILM = ("1x128xi64",) * 3, "Xenova/all-MiniLM-L6-v2", ((0, 30522), (1, 2), (0, 2))
_MEDIAPIPE = partial(exporting.from_wheel, "mediapipe==0.10.14")
_IMAGE = ("1x3x224x224xf32",)
MODELS = {
    "minilm": Model("onnx/model.onnx", *_MINILM),
    "minilm_quantized": Model("onnx/model_quantized.onnx", *_MINILM, quantizes=True),
    "resnet18": Model("resnet18.onnx", _IMAGE, make=exporting.resnet18),
    "resnet18_pt2": Model("resnet18.pt2", _IMAGE, make=exporting.resnet18, peer_model="resnet18"),
    "resnet18_qdq": Model(
        "resnet18_qdq.onnx", _IMAGE, make=exporting.quantized_resnet18, quantizes=True
    ),
    "whisper": Model("whisper_encoder.onnx", ("1x80x3000xf32",), make=exporting.whisper_encoder),
    "palm_detection": Model("palm_detection_lite.tflite", ("1x192x192x3xf32",), make=_MEDIAPIPE),
    "selfie_segmentation": Model(
        "selfie_segmentation.tflite",
        ("1x256x256x3xf32",),
        make=_MEDIAPIPE,
        peers=(PEER,),
    ),
    "face_landmark": Model("face_landmark.tflite", ("1x192x192x3xf32",), make=_MEDIAPIPE),
    "hand_landmark": Model("hand_landmark_full.tflite", ("1x224x224x3xf32",), make=_MEDIAPIPE),
    "pose_landmark": Model("pose_landmark_full.tflite", ("1x256x256x3xf32",), make=_MEDIAPIPE),
    "mobilenet_v2": Model("mobilenet_v2_i8.tflite", ("1x3x224x224xi8",)),
    "person_detect": Model("person_detect.tflite", ("1x96x96x1xi8",), peers=()),
}


def imported(kernel: Kernel) -> bytes:
    """Gives a model as ``iree-compile`` takes it."""
    model = formats.Model(kernel.path, CallShapes((tuple(kernel.inputs),)))
    return import_model(model, COMPILE_TIMEOUT).read()


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    """Adds the option that says where the models are."""
    parser.add_argument(
        "--models", type=Path, default=Path(), metavar="DIR", help="holds the models' files"
    )


def add_model_options(parser: argparse.ArgumentParser, defaults: Sequence[str]) -> None:
    """Adds the options that choose models and their compile budget."""
    parser.add_argument(
        "names", nargs="*", default=list(defaults), metavar="NAME", help=", ".join(MODELS)
    )
    add_folder_option(parser)
    parser.add_argument(
        "--compile-budget-share",
        type=float,
        metavar="SHARE",
        help="tune under a --compile-budget of this share of the default's compile time",
    )


def require_known(names: Sequence[str]) -> None:
    """Refuses a name that no model has."""
    if unknown := [name for name in names if name not in MODELS]:
        raise InputError(f"there is no model named {unknown[0]}: choose from {', '.join(MODELS)}")


def capping(share: float | None, default_seconds: float) -> tuple[float | None, list[str]]:
    """Gives the compile budget that a share comes to, and the tuner's option for it."""
    limit = share * default_seconds if share else None
    return limit, [f"--compile-budget={limit:.3f}s"] if limit else []
