"""Random graphs of convolutions and what lies between them, built through the store and by stock TVM."""

import os
import random

import pytest
import tvm
from tvm import relay

from tests.support import builds
from tvm_schedhub.dispatch import session

pytestmark = pytest.mark.filterwarnings("ignore::tvm_schedhub.SchedhubWarning")
CHANNELS = [3, 6, 8, 12, 16, 24, 32, 40, 48, 64]
ACTIVATIONS = [
    lambda x: x, relay.nn.relu, relay.nn.relu, relay.tanh, lambda x: relay.clip(x, 0, 6),
    lambda x: relay.nn.leaky_relu(x, 0.1), lambda x: x * relay.sigmoid(x),
]  # fmt: skip


class Network:
    """Each step takes the last tensor, and perhaps an earlier one of its size."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.layout = rng.choice(["NCHW", "NCHW", "NHWC"])
        self.axis = self.layout.index("C")
        sizes = {"N": rng.choice([1, 1, 2]), "C": rng.choice(CHANNELS[:5])}
        sizes |= {"H": rng.randrange(20, 100), "W": rng.randrange(20, 100)}
        self.tensors = [relay.var("data", shape=[sizes[axis] for axis in self.layout])]
        steps = [self.dense] * 2 + [self.pointwise] * 3 + [self.depthwise] * 2
        steps += [self.pool, self.join, self.join, self.gate, self.resize]
        for _ in range(rng.randrange(4, 11)):
            self.tensors.append(rng.choice(steps)(self.tensors[-1]))
        self.mod = tvm.IRModule.from_expr(self.tensors[-1])

    def size(self, x, axes):
        return [int(relay.transform.InferTypeLocal(x).shape[self.layout.index(axis)]) for axis in axes]

    def conv(self, x, out, kernel, groups):
        rng, (channels, *sides) = self.rng, self.size(x, "CHW")
        dilation = rng.choice([1, 1, 1, 2])
        padding = [(taps - 1) * dilation // 2 for taps in kernel] * 2
        if min(sides) > 16 and rng.random() < 0.3:
            padding = [rng.randint(0, most) for most in padding]
        weight = builds.constant(out, channels // groups, *kernel, seed=len(self.tensors)).data.numpy()
        weight, order = weight / weight[0].size ** 0.5, "OIHW"
        if self.layout == "NHWC":
            order = "HWOI" if groups == channels > 1 else "HWIO"
        x = relay.nn.conv2d(
            x, relay.const(weight.transpose(["OIHW".index(axis) for axis in order])), rng.choice([1, 1, 1, 2]),
            padding, dilation, groups, out, kernel, self.layout, order,
        )  # fmt: skip
        return rng.choice(ACTIVATIONS)(relay.nn.bias_add(x, builds.constant(out), self.axis))

    def dense(self, x):
        out, kernel = self.rng.choice(CHANNELS), self.rng.choice([(3, 3), (3, 3), (3, 3), (5, 5), (1, 7), (2, 2)])
        even = out % 2 == self.size(x, "C")[0] % 2 == 0
        fits = min(self.size(x, "HW")) > 2
        return self.conv(x, out, kernel if fits else (1, 1), self.rng.choice([1, 1, 1, 1 + even]))

    def pointwise(self, x):
        return self.conv(x, self.rng.choice(CHANNELS), (1, 1), 1)

    def depthwise(self, x):
        (channels,) = self.size(x, "C")
        return self.conv(x, channels, self.rng.choice([(3, 3), (3, 3), (5, 5)]), channels)

    def pool(self, x):
        size, padding = self.rng.choice([(2, 0), (3, 0), (3, 1)]) if min(self.size(x, "HW")) > 3 else (1, 0)
        pool = self.rng.choice([relay.nn.max_pool2d, relay.nn.max_pool2d, relay.nn.avg_pool2d])
        return pool(x, size, self.rng.choice([1, 2, 2]), padding=padding, layout=self.layout)

    def join(self, x):
        other = self.rng.choice([each for each in self.tensors if self.size(each, "HW") == self.size(x, "HW")])
        alike = self.size(other, "C") == self.size(x, "C")
        return x + other if alike and self.rng.random() < 0.7 else relay.concatenate([x, other], self.axis)

    def gate(self, x):
        means = relay.nn.global_avg_pool2d(x, self.layout)
        return x * relay.sigmoid(self.conv(means, *self.size(x, "C"), (1, 1), 1))

    def resize(self, x):
        sides = [min(2 * side, 100) for side in self.size(x, "HW")]
        method = self.rng.choice(["nearest_neighbor", "linear"])
        return relay.image.resize2d(x, sides, layout=self.layout, method=method)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SCHEDHUB_TEST_SEEDS", 4))))
def test_a_random_network_matches_stock(seed):
    mod = Network(seed).mod
    inputs = builds.random_inputs(mod)
    # With no records this is stock TVM, plus the repair without which it cannot compile a resize.
    with session.forced({}), tvm.transform.PassContext(opt_level=1):
        expected = builds.run(relay.build(mod, "llvm"), **inputs)
    builds.assert_close(builds.run(builds.build(mod, bundled=seed % 2 == 1)[0], **inputs), expected)
