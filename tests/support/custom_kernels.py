"""A custom kernel that doubles an array, and whose one knob says how it goes wrong."""

import os
import time

import numpy as np

import tuner

WAYS = (
    "right",
    "hangs",
    "crashes",
    "gives_text",
    "skips_last",
    "wrong_if_ragged",
    "refuses_ragged",
    "refuses_all",
)


class Ways:
    strategy = "doubling"

    def __init__(self, ways):
        self.knobs = {"way": ways}

    def settle(self, wish):
        choices = tuner.Choices(wish)
        choices.pick("way", self.knobs["way"])
        return tuner.Config(self.strategy, choices.made)

    def seeds(self):
        return [self.settle({"way": way}) for way in self.knobs["way"]]


def build(config):
    way = config.knobs.get("way", "sleeps")
    if way == "hangs":
        time.sleep(600)
    if way == "crashes":
        os.abort()
    return way if way == "gives_text" else way.encode()


def load(binary):
    def double(x, y):
        way, is_ragged = binary.decode(), len(x) % 2
        if way == "refuses_all" or (way == "refuses_ragged" and is_ragged):
            raise tuner.RefusedError("not this size")
        if way in ("sleeps", "refuses_ragged"):
            time.sleep(0.002)
        end = -1 if way == "skips_last" or (way == "wrong_if_ragged" and is_ragged) else None
        y[:end] = 2 * x[:end]

    return double


def doubling(ways=WAYS, size=64, **changes):
    inputs = [np.linspace(1, 0, count, dtype=np.float32) for count in (size, 7)]
    fields = {
        "name": "double",
        "space": Ways(ways),
        "build": build,
        "load": load,
        "reference": lambda x, y: np.add(x, x, out=y),
        "samples": [(x, 2 * x) for x in inputs],
        "export": lambda config: {"way.txt": f"<{config.key}>"},
    }
    return tuner.CustomKernel(**fields | changes)
