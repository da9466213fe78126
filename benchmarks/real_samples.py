"""Real inputs in two sets that share no source: one for a job, and one that it never sees."""

import wave
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import TypeVar

import numpy as np

from benchmarks.makers import Feed
from tuner.errors import InputError

Sets = tuple[list[Feed], list[Feed]]

_Source = TypeVar("_Source")
_TOKENS, _SIDE = 128, 224
_PHOTOGRAPHS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "camera.png",
    "motorcycle_left.png",
    "coins.png",
    "brick.png",
    "grass.png",
    "clock_motion.png",
    "gravel.png",
    "retina.jpg",
)
_RECORDINGS = Path("/usr/share/pocketsphinx/test/data")


def _split(sources: Sequence[_Source]) -> tuple[list[_Source], list[_Source]]:
    return [x for n, x in enumerate(sources) if n % 3 != 1], list(sources[1::3])


def passages(tokenizer: str, names: Sequence[str], count: int) -> Sets:
    """Takes paragraphs of prose from Python's own manual, which fill 128 tokens."""
    from transformers import AutoTokenizer

    encode, sets = AutoTokenizer.from_pretrained(tokenizer), []
    for texts in _split(sorted(set(topics.values()))):
        prose = [
            " ".join(x.split()) for text in texts for x in text.split("\n\n") if x[:1].isalpha()
        ]
        words = " ".join(dict.fromkeys(prose)).split()
        starts = np.linspace(0, len(words) - _TOKENS, count, dtype=int)
        long = [" ".join(words[at : at + _TOKENS]) for at in starts]
        found = (encode(x, max_length=_TOKENS, truncation=True, padding="max_length") for x in long)
        sets.append([{name: np.array([each[name]]) for name in names} for each in found])
    return sets[0], sets[1]


def photographs(name: str, count: int) -> Sets:
    """Crops those that come with scikit-image, and scales them as for ImageNet."""
    import skimage
    from PIL import Image

    folder = Path(skimage.__file__).with_name("data")
    random, sets = np.random.default_rng(0), []
    for files in _split(_PHOTOGRAPHS):
        crops = []
        for number in range(count):
            image = Image.open(folder / files[number % len(files)]).convert("RGB")
            side = int(min(image.size) * random.uniform(0.6, 1))
            x, y = (int(random.integers(size - side + 1)) for size in image.size)
            pixels = np.asarray(image.resize((_SIDE, _SIDE), box=(x, y, x + side, y + side))) / 255
            scaled = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
            crops.append({name: scaled.transpose(2, 0, 1)[None].astype(np.float32)})
        sets.append(crops)
    return sets[0], sets[1]


def speech(name: str, count: int) -> Sets:
    """Strings recordings of PocketSphinx's tests together, and gives Whisper's features of them."""
    from transformers import WhisperFeatureExtractor

    if not (files := sorted(_RECORDINGS.glob("*/*.wav"))):
        raise InputError("this needs recordings: install Debian's pocketsphinx-testdata")
    extractor, random, sets = WhisperFeatureExtractor(), np.random.default_rng(0), []
    for own in _split(files):
        clips = []
        for file in own:
            with wave.open(str(file)) as sound:
                clips.append(np.frombuffer(sound.readframes(-1), np.int16) / np.float32(32768))
        picks = (random.integers(len(clips), size=random.integers(2, 7)) for _ in range(count))
        sounds = [np.concatenate([clips[n] for n in each]) for each in picks]
        features = extractor(sounds, sampling_rate=16000, return_tensors="np").input_features
        sets.append([{name: each[None]} for each in features])
    return sets[0], sets[1]
