"""A small decoder as exporters write it, and a way to call an export that has an archive."""

import numpy as np

from dispatch_ir.archives import OWN_SCOPE
from executors.bundle import Archive, Bundle
from executors.local import LocalExecutor
from executors.spill import Spilled
from tests.support.networks import Network

MS = {"domain": "com.microsoft"}
WIDTH, HEADS, SHARED, SIZE, WORDS = 128, 4, 2, 32, 160


def ints(*numbers):
    return np.array(numbers, np.int64)


def grouped(net, x, depth, columns, bits=4, block=32, zeros=False, **attributes):
    groups = -(-depth // block)
    data = net.random(columns, groups, block * bits // 8, dtype=np.uint8)
    scales = net.random(columns * groups) / np.float32(depth**0.5 * 2**bits / 4)
    points = [net.random(columns * -(-groups * bits // 8), dtype=np.uint8)] * zeros
    return net.MatMulNBits(
        x,
        data,
        scales,
        *points,
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
        **MS,
        **attributes,
    )


def write_decoder(path, layers=2):
    """Has a causal mask, grouped queries, rotary embeddings, RMS norms and 4-bit weights."""
    net = Network()
    tokens = net.input(data=ints(3, 1, 4)[None])
    cache = [net.input(1, SHARED, 2, SIZE) for _ in range(2 * layers)]
    new, seen = (net.Gather(net.Shape(x), np.int64(at)) for x, at in ((tokens, 1), (cache[0], 2)))
    places = net.Add(net.Range(np.int64(0), new, np.int64(1)), seen)
    every = net.Range(np.int64(0), net.Add(seen, new), np.int64(1))
    mask = net.Where(net.LessOrEqual(every, net.Unsqueeze(places, ints(1))), 0.0, -1e30)
    angles = np.outer(np.arange(512), 0.7 ** np.arange(SIZE // 2)).astype(np.float32)
    turning = net.Unsqueeze(places, ints(0)), np.cos(angles), np.sin(angles)

    def heads(x, count):
        projected = net.MatMul(x, net.random(WIDTH, count * SIZE) / 11)
        return net.Transpose(net.Reshape(projected, ints(1, -1, count, SIZE)), perm=[0, 2, 1, 3])

    def repeated(x):
        wide = net.Expand(net.Unsqueeze(x, ints(2)), ints(1, 1, HEADS // SHARED, 1, 1))
        return net.Reshape(wide, ints(1, HEADS, -1, SIZE))

    x, presents = net.Gather(net.random(WORDS, WIDTH), tokens), []
    for past_keys, past_values in zip(cache[::2], cache[1::2], strict=True):
        normed = net.SimplifiedLayerNormalization(x, net.random(WIDTH))
        query, key = (
            net.RotaryEmbedding(heads(normed, n), *turning, **MS) for n in (HEADS, SHARED)
        )
        keys, values = (
            net.Concat(past_keys, key, axis=2),
            net.Concat(past_values, heads(normed, SHARED), axis=2),
        )
        scores = net.MatMul(query, net.Transpose(repeated(keys), perm=[0, 1, 3, 2]))
        mixed = net.MatMul(net.Softmax(net.Add(net.Mul(scores, 0.17), mask)), repeated(values))
        joined = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), ints(1, -1, WIDTH))
        x, presents = net.Add(x, grouped(net, joined, WIDTH, WIDTH)), [*presents, keys, values]
    axes = {tokens: {1: "new"}} | {name: {2: "seen"} for name in cache}
    net.save_dynamic(path, [x, *presents], axes)


def call_export(folder, function, *calls):
    """Gives the results of each call of a target's ``module.vmfb``."""
    archives = tuple(Archive(OWN_SCOPE, Spilled(each)) for each in folder.glob("*.irpa"))
    module = Bundle((folder / "module.vmfb").read_bytes(), archives)
    with LocalExecutor() as executor:
        return [executor.run(module, function, inputs, 60).result() for inputs in calls]
