"""A small transformer block with its samples, for jobs with ``--max-error``."""

import numpy as np

from tests.support.networks import Network

ROWS, WIDTH = 64, 128


def samples(count, seed=1):
    random = np.random.default_rng(seed)
    return [{"input0": random.standard_normal((ROWS, WIDTH), np.float32)} for _ in range(count)]


def write_block(folder):
    """Writes ``net.onnx``, and ``samples/`` as an archive from a Mac would unpack."""
    net = Network()
    x = net.input(ROWS, WIDTH)

    def dense(x, inputs, outputs):
        return net.MatMul(x, net.random(inputs, outputs) / np.float32(inputs**0.5))

    query, key, value = (dense(x, WIDTH, 32) for _ in range(3))
    shares = net.Softmax(net.Mul(net.MatMul(query, net.Transpose(key)), 0.17))
    x = net.Add(x, dense(net.MatMul(shares, value), 32, WIDTH))
    net.save(folder / "net.onnx", dense(net.Relu(dense(x, WIDTH, 1024)), 1024, WIDTH))
    (folder / "samples").mkdir()
    (folder / "samples/._0.npz").write_bytes(b"\0\5\26\7")
    for number, sample in enumerate(samples(12)):
        np.savez_compressed(folder / f"samples/take {number}.npz", **sample)
