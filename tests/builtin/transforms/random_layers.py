"""Seeded graphs of what `simplify` rewrites: layouts, casts, layers and the arithmetic beside them."""

import numpy as np

from core.shapes.random_graphs import RandomGraph
from toys import model


class RandomLayers(RandomGraph):
    """Each step takes and gives a float tensor of shape [?, 4, ?]. `z` is declared as `x` is, and need not be alike."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.weights, self.tensors = {}, ["x", "z"]
        steps = [self.turn, self.fold, self.scale, self.scale, self.convolve, self.multiply, self.cast, self.cut]
        for _ in range(self.random.randint(2, 7)):
            step = self.pick(*steps, self.spread, self.join, self.normalise)
            self.tensors.append(step(self.pick(self.tensors[-1], self.tensors[-1], *self.tensors)))
        self.outputs = list(dict.fromkeys([self.last(self.tensors[-1]), self.pick(*self.tensors[2:])]))[
            : self.pick(1, 2)
        ]
        self.text = f"(float[n,4,w] x, float[n,4,w] z) => ({', '.join(self.outputs)}) {{\n{self.flush()}\n}}"
        self.proto = model(self.text, **self.weights)

    def noise(self, *shape):
        return self.numbers.uniform(0.5, 1.5, shape).astype(np.float32)

    def turn(self, x):
        order = self.random.sample(range(3), 3)
        turned = self.add(f"Transpose<perm={order}>", x)
        if self.pick(0, 1):
            turned = self.add("Squeeze", self.add("Unsqueeze", turned, [axis := self.pick(0, 1, 3)]), [axis])
        return self.add(f"Transpose<perm={np.argsort(order).tolist()}>", turned)

    def fold(self, x):
        n, w = self.axis(x, 0), self.axis(x, 2)
        parts = self.pick(
            [n, [2], [2], w], [self.add("Mul", n, [2]), [2], w], [n, [-1]], [[-1], w], [w, n, [4]], [[0], [-1]]
        )
        op = self.pick("Reshape", "Reshape", "Reshape<allowzero=1>")
        if parts == [[0], [-1]]:  # ONNX forbids that with allowzero
            op = "Reshape"
        folded = self.add(self.pick("Identity", "Tanh"), self.add(op, x, self.add("Concat<axis=0>", *parts)))
        back = self.pick([n, [4], w], [[-1], [4], w], [n, [4], [-1]], [self.add("Shape", x)])
        return self.add(self.pick("Reshape", op), folded, self.add("Concat<axis=0>", *back))

    def scale(self, x):
        shape = self.pick((), (1,), (4, 1), (1, 4, 1), (2, 1, 1))
        operand = self.pick(self.noise(*shape), self.noise(*shape), np.ones(shape, "f"), np.zeros(shape, "f"))
        op = self.pick("Add", "Sub", "Mul", "Div" if operand.all() else "Mul")
        return self.add(op, x, operand) if op == "Div" or self.pick(0, 1) else self.add(op, operand, x)

    def normalise(self, x):
        return self.add("BatchNormalization", x, *(self.noise(4) for _ in range(4)))

    def convolve(self, x):
        if self.pick(0, 1):
            pads = [0, 0, self.pick(0, 1), 0, 0, self.pick(0, 1, -1)]
            x = self.add(self.pick("Pad", "Pad", 'Pad<mode="edge">'), x, pads, np.float32(self.pick(0, 0, 1)))
        padding = self.pick("pads=[0,0]", "pads=[1,0]", 'auto_pad="SAME_UPPER"')
        op = self.pick("Conv", "Conv", "ConvTranspose", "AveragePool")
        if op == "AveragePool":
            return self.add(f"AveragePool<kernel_shape=[2], {padding}, count_include_pad={self.pick(0, 1)}>", x)
        groups = self.pick(1, 2, 4)
        bias = [self.noise(4)] * self.pick(0, 1)
        return self.add(f"{op}<group={groups}, {padding}>", x, self.noise(4, 4 // groups, self.pick(1, 2)), *bias)

    def rows(self, x):
        rows = self.add("MatMul", self.add("Transpose<perm=[0,2,1]>", x), self.noise(4, 4))
        for _ in range(self.pick(0, 1, 2)):
            rows = self.add(self.pick("Add", "Mul"), rows, self.noise(*self.pick((), (4,))))
        return rows

    def multiply(self, x):
        return self.add("Transpose<perm=[0,2,1]>", self.rows(x))

    def cast(self, x):
        for code in self.pick([11], [10], [6, 7], [9], [7, 11], [1]):
            x = self.add(f"Cast<to={code}>", x)
        return self.add("Cast<to=1>", x)

    def cut(self, x):
        for _ in range(2):
            x = self.add("Slice", x, [self.pick(0, 0, 1, -2)], [self.pick(2, -1, 2**63 - 1)], [self.pick(0, 2, -1)])
        return x

    def spread(self, x):
        shape = self.add("Shape", self.pick(*self.tensors))
        filled = self.add(f"ConstantOfShape<value=float[1] {{{self.pick(0, 1, 2)}}}>", shape)
        return self.add(self.pick("Add", "Mul"), x, self.pick(filled, self.add("Expand", self.noise(4, 1), shape)))

    def join(self, x):
        """No Concat of unlike tensors: beside an empty one, the runtime returns memory that it never wrote."""
        if self.pick(0, 0, 1):
            return self.add("Concat<axis=2>", self.add("Concat<axis=2>", x, self.cast(x)), x)
        return self.add(self.pick("Add", "Mul"), x, self.pick(*self.tensors))

    def last(self, x):
        if self.pick(0, 1):
            return self.add("Identity", x)
        rows = self.add("Add", self.rows(x), self.add("Transpose<perm=[0,2,1]>", self.pick(*self.tensors)))
        rows = self.add(self.pick("Softmax", "Softmax<axis=1>", "Tanh"), rows)
        at = self.pick(0, 1, -1)
        if self.pick(0, 1):
            return self.add(f"Gather<axis={self.pick(0, 1)}>", rows, at)
        return self.add("Slice", rows, [at], [at + 1 or 2**63 - 1], [1])
