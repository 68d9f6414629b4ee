"""Seeded graphs of shape arithmetic and control flow, on float tensors whose axes are open."""

import random

import numpy as np

from toys import model

INDICES = [-(2**63), -7, -3, -2, -1, 0, 0, 1, 2, 3, 6, 2**31 - 1, 2**63 - 1]
FLOAT, INT64, BOOL = 1, 7, 9


class RandomGraph:
    """Every tensor has rank 3. Sizes are int64 vectors of one element, and so are conditions, as booleans."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.weights, self.lines, self.count = {}, [], 0
        self.tensors = ["x"]
        for _ in range(self.random.randint(1, 4)):
            self.tensors.append(self.layer(self.pick(*self.tensors[-2:])))
        self.outputs = [*self.tensors[1:], self.product(self.tensors[-1])]
        self.text = f"(float[a,b,c] x) => ({', '.join(self.outputs)}) {{\n{self.flush()}\n}}"
        self.proto = model(self.text, **self.weights)

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def add(self, op, *inputs):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.lines.append(f"{(name := self.name())} = {op}({', '.join(names)})")
        return name

    def constant(self, value):
        self.weights[name := self.name()] = np.asarray(value)
        return name

    def flush(self):
        text, self.lines = "\n".join(self.lines), []
        return text

    def subgraph(self, inputs, build):
        outer, self.lines = self.lines, []
        outputs = ", ".join(f"{kind} {self.add('Identity', name)}" for kind, name in build())
        text, self.lines = f"g{self.name()} ({inputs}) => ({outputs}) {{ {self.flush()} }}", outer
        return text

    def axis(self, tensor, index=None):
        return self.add("Gather", self.add("Shape", tensor), [self.pick(0, 1, 2) if index is None else index])

    def size(self, depth=2):
        """Any arithmetic on sizes. It may well be negative."""
        kind = self.random.random()
        if not depth or kind < 0.3:
            return self.axis(self.pick(*self.tensors))
        a, b = self.size(depth - 1), self.pick([1], [2], [3], [4], None) or self.size(depth - 1)
        if kind < 0.6:
            return self.add(self.pick("Add", "Sub", "Sub", "Mul", "Min", "Max"), a, b)
        if kind < 0.75:  # the runtime's process dies of an integer division by zero
            return self.add(self.pick("Div", "Mod", "Mod<fmod=1>"), a, self.add("Max", b, [1]))
        if kind < 0.85:
            return self.add("Where", self.condition(0), a, b)
        return self.scaled(a) if kind < 0.97 else self.add(self.pick("Abs", "Neg"), a)

    def scaled(self, size):
        real = self.add(f"Cast<to={FLOAT}>", size)
        for _ in range(self.random.randint(1, 2)):
            other = np.float32([self.pick(0.5, 1.5, 0.25, 3, 0.7)])
            if self.random.random() < 0.3:
                other = self.add(f"Cast<to={FLOAT}>", self.add("Max", self.size(0), [1]))
            real = self.add(self.pick("Mul", "Div", "Div", "Add", "Min", "Max"), real, other)
        return self.add(f"Cast<to={INT64}>", self.add(self.pick("Floor", "Ceil", "Identity"), real))

    def condition(self, depth=1):
        compare = self.pick("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
        test = self.add(compare, self.size(depth), self.pick([1], [2], [4], None) or self.size(0))
        if depth and self.random.random() < 0.3:
            return self.add(self.pick("And", "Or", "Xor"), self.add("Not", test), self.condition(0))
        return test

    def count_of(self):
        return self.add("Max", self.size(), [0])

    def scalar(self, vector):
        return self.add("Squeeze", vector, [0])

    def product(self, tensor):
        return self.add("MatMul", tensor, self.add("Transpose<perm=[0,2,1]>", tensor))

    def layer(self, tensor, nested=False):
        kinds = [self.slice, self.slice, self.reshape, self.grow, self.window, self.select, self.combine, self.listed]
        return self.pick(*kinds, *([] if nested else [self.branch, self.loop, self.loop]))(tensor)

    def slice(self, tensor):
        start, end = (self.size(1) if self.random.random() < 0.4 else [self.pick(*INDICES)] for _ in range(2))
        return self.add("Slice", tensor, start, end, [self.pick(0, 1, 2)], [self.pick(1, 1, 1, 2, 3, -1, -2)])

    def reshape(self, tensor):
        axes = self.random.sample([0, 1, 2], 3)
        target = [self.axis(tensor, axis) for axis in axes]
        for _ in range(self.random.randint(0, 2)):
            target[self.pick(0, 1, 2)] = self.pick([-1], [-1], [0], [1], [2])
        op = self.pick("Reshape", "Reshape", "Reshape<allowzero=1>")
        return self.add(op, tensor, self.add("Concat<axis=0>", *target))

    def grow(self, tensor):
        kind, axis = self.pick("Pad", "Tile", "Expand", "Concat", "Resize", "roll"), self.pick(0, 1, 2)
        if kind == "Pad":
            return self.add("Pad", tensor, self.add("Concat<axis=0>", self.count_of(), [1]), '""', [axis])
        if kind in ("Tile", "Expand"):
            sizes = [self.count_of() if each == axis else [1] for each in range(3)]
            return self.add(kind, tensor, self.add("Concat<axis=0>", *sizes))
        if kind == "Resize":
            return self.add("Resize", tensor, '""', np.float32([1, 1, self.pick(0.5, 1.5, 2, 0.7)]))
        cut = [self.pick(-3, -1, 1, 2)]
        parts = self.add("Slice", tensor, cut, [2**63 - 1], [axis]), self.add("Slice", tensor, [0], cut, [axis])
        return self.add(f"Concat<axis={axis}>", *(parts if kind == "roll" else (tensor, parts[1])))

    def window(self, tensor):
        kernel, stride = self.pick(1, 2, 3), self.pick(1, 2, 3)
        pads = self.pick(f"pads=[{kernel // 2},{self.pick(0, kernel - 1)}]", "pads=[0,0]", 'auto_pad="SAME_UPPER"')
        if self.random.random() < 0.5:
            ceil = self.pick(0, 0 if "SAME" in pads else 1)
            return self.add(f"MaxPool<kernel_shape=[{kernel}], strides=[{stride}], {pads}, ceil_mode={ceil}>", tensor)
        one_channel = self.add("ReduceSum", tensor, [1])
        op = f"{self.pick('Conv', 'ConvTranspose')}<strides=[{stride}], {pads}>"
        return self.add(op, one_channel, np.ones((1, 1, kernel), np.float32))

    def select(self, tensor):
        axis = self.pick(0, 1, 2)
        positions = self.add("Range", self.pick(0, 0, 1), self.scalar(self.size(1)), self.pick(1, 1, 2))
        kind = self.pick("Gather", "NonZero", "ones", "Compress", "TopK")
        if kind == "TopK":
            self.lines.append(
                f"{(name := self.name())}, {self.name()} = TopK<axis={axis}>({tensor}, {self.count_of()})"
            )
            return name
        mask = self.add("Less", positions, self.size(1))
        if kind == "Compress":
            return self.add(f"Compress<axis={axis}>", tensor, mask)
        if kind == "ones":
            mask = self.add("Expand", [self.pick(0, 1, 1)], self.count_of())
        if kind != "Gather":
            positions = self.add("Squeeze", self.add("NonZero", mask), [0])
        return self.add(f"Gather<axis={axis}>", tensor, positions)

    def combine(self, tensor):
        other = self.pick(*self.tensors)
        if self.random.random() < 0.5:
            other = self.add("Slice", other, [self.pick(0, -1)], [self.pick(1, 2**63 - 1)], [self.pick(0, 1, 2)])
        return self.add("Add", tensor, self.add(self.pick("Identity", "Transpose<perm=[0,2,1]>"), other))

    def listed(self, tensor):
        if self.random.random() < 0.3:
            squeezed = self.add("Flatten<axis=0>", self.add("Squeeze", tensor))
            return self.add("Unsqueeze", squeezed, [0])
        items = self.add(f"SplitToSequence<axis={self.pick(0, 1, 2)}, keepdims=0>", tensor)
        return self.add(f"ConcatFromSequence<axis={self.pick(0, 1, 2)}, new_axis=1>", items)

    def branch(self, tensor):
        def side():
            return [("float[?,?,?]", self.pick(self.product, lambda each: self.layer(each, nested=True))(tensor))]

        condition = self.condition()
        return self.add(f"If<then_branch={self.subgraph('', side)}, else_branch={self.subgraph('', side)}>", condition)

    def loop(self, tensor):
        """A `for`, or a `while` on a counter or on a size, whose state may grow and whose body may branch."""
        trip, go, counter, state = (self.name() for _ in range(4))
        limit, end = self.scalar(self.add("Min", self.size(1), [9])), self.size(1)
        kind = self.pick("for", "while", "size")

        def body():
            following = self.add("Add", counter, [self.pick(1, 1, 2)])
            new = self.pick(
                lambda: self.add("Relu", state),
                lambda: self.add("Concat<axis=1>", state, tensor),
                lambda: self.add("Slice", state, [1], [99], [2]),
                lambda: self.add("Add", state, self.add("Gather", tensor, trip)),
            )()
            work = self.pick(lambda: new, lambda: self.add("Slice", tensor, [0], counter, [1]))()
            if self.random.random() < 0.3:
                dear, cheap = (self.subgraph("", lambda f=f: [("float[?,?,?]", f(work))]) for f in (self.product, str))
                work = self.add(f"If<then_branch={dear}, else_branch={cheap}>", self.add("Equal", trip, 1))
            self.product(work)
            compare = self.pick("Less", "LessOrEqual", "Greater")
            more = go if kind == "for" else self.add(compare, following if kind == "while" else self.axis(new, 1), end)
            return [("bool", self.add("Reshape", more, np.int64([]))), ("int64[1]", following), ("float[?,?,?]", new)]

        graph = self.subgraph(f"int64 {trip}, bool {go}, int64[1] {counter}, float[?,?,?] {state}", body)
        first = self.pick(self.constant(True), self.scalar(self.add("Less", [0], end)))
        self.lines.append(
            f"{self.name()}, {(name := self.name())} = Loop<body={graph}>({limit}, {first}, {self.constant([0])}, {tensor})"
        )
        return name
