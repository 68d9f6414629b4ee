"""The demo's transformer as an ONNX graph. It does the arithmetic of `logits` in train.py."""

import numpy as np
import onnx

LAYERS, WIDTH, HEADS, HIDDEN = 2, 128, 4, 512
HEAD_SIZE = WIDTH // HEADS

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
reviews (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask) => (float[batch, 2] logits)
<int64 zero = {0}, int64[1] start = {0}, int64[2] middle = {1, 2}, float one = {1}, float far = {-10000}>
{
    length = Shape<start = 1>(input_ids)
    placed = Slice(positions, start, length)
    embedded = Gather(words, input_ids)
    x0 = Add(embedded, placed)
    wide_mask = Unsqueeze(attention_mask, middle)
    is_real = Cast<to = 1>(wide_mask)
    is_padding = Sub(one, is_real)
    padding = Mul(is_padding, far)
    LAYERS
    first = Gather<axis = 1>(LAST, zero)
    pooled = LayerNormalization(first, ones)
    logits = Gemm(pooled, head, head_bias)
}
"""
LAYER = """
    normed{i} = LayerNormalization(x{i}, ones)
    {query}
    {key}
    {value}
    query_split{i} = Reshape(query_out{i}, split)
    key_split{i} = Reshape(key_out{i}, split)
    value_split{i} = Reshape(value_out{i}, split)
    queries{i} = Transpose<perm = [0, 2, 1, 3]>(query_split{i})
    keys{i} = Transpose<perm = [0, 2, 3, 1]>(key_split{i})
    values{i} = Transpose<perm = [0, 2, 1, 3]>(value_split{i})
    scores{i} = MatMul(queries{i}, keys{i})
    scaled{i} = Mul(scores{i}, scale)
    masked{i} = Add(scaled{i}, padding)
    attention{i} = Softmax(masked{i})
    mixed{i} = MatMul(attention{i}, values{i})
    turned{i} = Transpose<perm = [0, 2, 1, 3]>(mixed{i})
    context{i} = Reshape(turned{i}, joined)
    {output}
    attended{i} = Add(x{i}, output_out{i})
    renormed{i} = LayerNormalization(attended{i}, ones)
    {up}
    inner{i} = Relu(up_out{i})
    {down}
    x{next} = Add(attended{i}, down_out{i})
"""
LINEAR = """
    {name}_product{i} = MatMul({source}{i}, {name}{i})
    {name}_out{i} = Add({name}_product{i}, {name}{i}_bias)
"""
SOURCES = {
    "query": "normed",
    "key": "normed",
    "value": "normed",
    "output": "context",
    "up": "renormed",
    "down": "inner",
}


def layer(i):
    linears = {name: LINEAR.format(name=name, source=source, i=i) for name, source in SOURCES.items()}
    return LAYER.format(i=i, next=i + 1, **linears)


def export(weights, path):
    layers = "".join(map(layer, range(LAYERS)))
    model = onnx.parser.parse_model(MODEL.replace("LAYERS", layers).replace("LAST", f"x{LAYERS}"))
    floats = weights | {"ones": np.ones(WIDTH), "scale": HEAD_SIZE**-0.5}
    arrays = {name: np.asarray(value, np.float32) for name, value in floats.items()}
    arrays |= {"split": np.array([0, 0, HEADS, HEAD_SIZE]), "joined": np.array([0, 0, WIDTH])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
