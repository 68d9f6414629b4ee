"""Small transformers, in the forms that PyTorch's two exporters give."""

import copy

import numpy as np
from onnx import numpy_helper

from toys import model

WIDTH, HEADS, DEPTH, NEURONS = 16, 2, 8, 24

KEYS = {
    "script": "kt{n} = Transpose<perm=[0,2,3,1]>(ks{n})",
    "dynamo": """kh{n} = Transpose<perm=[0,2,1,3]>(ks{n}) rows{n} = Concat<axis=0>(minus_one, length, depth)
        kr{n} = Reshape(kh{n}, rows{n}) kw{n} = Transpose<perm=[0,2,1]>(kr{n})
        back{n} = Concat<axis=0>(batch, heads, depth, length) kt{n} = Reshape(kw{n}, back{n})""",
}
WEIGHTS = {
    "added": "s{n} = MatMul(qh{n}, kt{n}) d{n} = Div(s{n}, root) m{n} = Add(d{n}, bias) p{n} = Softmax<axis=-1>(m{n})",
    "filled": "d{n} = Div(qh{n}, root) s{n} = MatMul(d{n}, kt{n}) m{n} = Where(hidden, least, s{n}) p{n} = Softmax<axis=3>(m{n})",
    "guarded": """qq{n} = Mul(qh{n}, half) kk{n} = Mul(kt{n}, half) s{n} = MatMul(qq{n}, kk{n})
        w{n} = Where(hidden, never, zero) m{n} = Add(s{n}, w{n}) raw{n} = Softmax<axis=-1>(m{n})
        nan{n} = IsNaN(raw{n}) p{n} = Where(nan{n}, zero, raw{n})""",
    "not itself": """s{n} = MatMul(qh{n}, kt{n}) w{n} = Mul(padding, far) a{n} = Add(s{n}, w{n})
        m{n} = Add(a{n}, diagonal) p{n} = Softmax<axis=-1>(m{n})""",
    "by head": """s{n} = MatMul(qh{n}, kt{n}) a{n} = Add(s{n}, by_head) m{n} = Add(a{n}, bias)
        p{n} = Softmax<axis=-1>(m{n})""",
    "unmasked": "s{n} = MatMul(qh{n}, kt{n}) p{n} = Softmax<axis=-1>(s{n})",
    "weak": "s{n} = MatMul(qh{n}, kt{n}) w{n} = Mul(padding, faint) m{n} = Add(s{n}, w{n}) p{n} = Softmax<axis=-1>(m{n})",
}
ENDS = {
    "tokens": "last_hidden_state = Identity(x)",
    "first": "features = Gather<axis=1>(x, first)",
    "mean": "u = Unsqueeze(real, minus_one) y = Mul(x, u) features = ReduceSum<keepdims=0>(y, one_axis)",
    "mean of all": "features = ReduceMean<axes=[1], keepdims=0>(x)",
    "third": "features = Gather<axis=1>(x, two_)",
    "convolution": "t = Transpose<perm=[0,2,1]>(x) features = Conv<pads=[1,1]>(t, kernel)",
}


def encoder(keys="script", weights="added", end="tokens", norm="after", gated=False):
    """Two layers."""
    stored = {"table": (50, WIDTH), "kernel": (4, WIDTH, 3), "gain": (WIDTH,)}
    random = np.random.default_rng(2)

    def linear(name, x, inputs, outputs):
        stored[f"{name}_w"] = random.standard_normal((inputs, outputs), np.float32) / np.float32(inputs**0.5)
        stored[f"{name}_b"] = random.standard_normal(outputs, np.float32)
        return f"{name}_p = MatMul({x}, {name}_w) {name} = Add({name}_b, {name}_p) "

    def attention(n, x):
        text = "".join(
            linear(f"{each}{n}", x, WIDTH, WIDTH) + f"{each}s{n} = Reshape({each}{n}, split) " for each in "qkv"
        )
        text += f"qh{n} = Transpose<perm=[0,2,1,3]>(qs{n}) vh{n} = Transpose<perm=[0,2,1,3]>(vs{n}) "
        text += f"{KEYS[keys]} {WEIGHTS[weights]} ".format(n=n)
        text += f"c{n} = MatMul(p{n}, vh{n}) ct{n} = Transpose<perm=[0,2,1,3]>(c{n}) size{n} = Shape({x}) "
        return text + f"cm{n} = Reshape(ct{n}, size{n}) " + linear(f"out{n}", f"cm{n}", WIDTH, WIDTH)

    def feed_forward(n, x):
        text = linear(f"up{n}", x, WIDTH, NEURONS) + f"sig{n} = Sigmoid(up{n}) h{n} = Mul(up{n}, sig{n}) "
        text += linear(f"gate{n}", x, WIDTH, NEURONS) + f"g{n} = Mul(h{n}, gate{n}) " if gated else ""
        return text + linear(f"out{n}", f"g{n}" if gated else f"h{n}", NEURONS, WIDTH)

    body = """x0 = Gather(table, input_ids) batch = Shape<end=1>(input_ids) length = Shape<start=1>(input_ids)
        real = Cast<to=1>(attention_mask) wide = Unsqueeze(real, middle) padding = Sub(one, wide)
        bias = Mul(padding, least) hidden = Cast<to=9>(padding) """
    for n, layer in enumerate([attention, feed_forward] * 2):
        if norm == "after":
            body += layer(n, f"x{n}") + f"sum{n} = Add(out{n}, x{n}) x{n + 1} = LayerNormalization(sum{n}, gain) "
        else:
            body += f"n{n} = LayerNormalization(x{n}, gain) " + layer(n, f"n{n}") + f"x{n + 1} = Add(x{n}, out{n}) "
    numbers = {"one": 1, "zero": 0, "root": DEPTH**0.5, "half": DEPTH**-0.25, "faint": -3, "never": -np.inf}
    stored |= {name: np.float32(number) for name, number in numbers.items()}
    stored |= {
        "least": np.finfo(np.float32).min,
        "split": [0, 0, HEADS, DEPTH],
        "middle": [1, 2],
        "first": 0,
        "two_": 2,
    }
    stored |= {"far": np.float32(-1e4), "diagonal": np.eye(6, dtype=np.float32) * -1e9}
    stored |= {"by_head": np.random.default_rng(4).standard_normal((1, HEADS, 6, 6), np.float32)}
    stored |= {"minus_one": [-1], "one_axis": [1], "depth": [DEPTH], "heads": [HEADS]}
    result = "float[n,t,?] last_hidden_state" if end == "tokens" else "features"
    text = f"(int64[n,t] input_ids, int64[n,t] attention_mask) => ({result}) {{ {body} x = Identity(x4) {ENDS[end]} }}"
    return model(text, 17, 8, **stored)


def sentences(count):
    random = np.random.default_rng(0)
    ids = [random.integers(1, 50, (1, length)) for length in random.integers(4, 12, count)]
    return [{"input_ids": each, "attention_mask": np.ones_like(each)} for each in ids]


def weights_of(proto):
    return {tensor.name: numpy_helper.to_array(tensor).copy() for tensor in proto.graph.initializer}


def with_weights(proto, **weights):
    changed = copy.deepcopy(proto)
    for tensor in changed.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
    return changed


def spare(proto):
    """Only the first head and the first six neurons of each layer do anything. So 35% of the MACs would do."""
    weights = weights_of(proto)
    for n in range(4):
        weights[f"out{n}_w"][6 if n % 2 else DEPTH :] = 0
    return with_weights(proto, **weights)


def vision(end="first", layers=5):
    """Its input is patches already, of which the first is its class token."""
    stored = {"gain": np.ones(WIDTH, np.float32), "split": [0, 0, HEADS, DEPTH], "flat": [0, 0, WIDTH], "first": 0}
    body = ""
    for n in range(layers):
        stored |= {f"{name}{n}_w": np.float32(each) / 4 for name, each in zip("qkvoud", np.random.default_rng(n).standard_normal((6, WIDTH, WIDTH)), strict=True)}  # fmt: skip
        body += f"n{n} = LayerNormalization(x{n}, gain) "
        for name, perm in ("q", "0,2,1,3"), ("k", "0,2,3,1"), ("v", "0,2,1,3"):
            body += f"{name}{n} = MatMul(n{n}, {name}{n}_w) {name}s{n} = Reshape({name}{n}, split) {name}h{n} = Transpose<perm=[{perm}]>({name}s{n}) "
        body += f"""s{n} = MatMul(qh{n}, kh{n}) p{n} = Softmax<axis=-1>(s{n}) c{n} = MatMul(p{n}, vh{n})
            t{n} = Transpose<perm=[0,2,1,3]>(c{n}) m{n} = Reshape(t{n}, flat) o{n} = MatMul(m{n}, o{n}_w) y{n} = Add(x{n}, o{n})
            z{n} = LayerNormalization(y{n}, gain) u{n} = MatMul(z{n}, u{n}_w) r{n} = Relu(u{n}) d{n} = MatMul(r{n}, d{n}_w)
            x{n + 1} = Add(y{n}, d{n}) """
    result = "last_hidden_state" if end == "tokens" else "features"
    text = f"(float[n,t,{WIDTH}] x0) => ({result}) {{ {body} x = Identity(x{layers}) {ENDS[end]} }}"
    return model(text, 17, 8, **stored, two_=2)
