"""On generated graphs, formulas agree with a walk at fixed sizes, and shapes agree with ONNX Runtime."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

import onnxlens
from onnxlens.algebra import dims
from toys import model, run

REGISTRY = onnxlens.Registry()
INDICES = st.sampled_from([-(2**63) + 1, -5, -2, -1, 0, 1, 2, 6, 10**9, 2**63 - 1])

# Each layer takes `{x}`, of shape [N, 2, H, W], to `{y}`, of the same form. `{y}_...` are its own names.
LAYERS = st.one_of(
    st.builds(
        "{{y}} = Conv<strides=[{0},1], pads=[{1},0,1,{1}], dilations=[1,{2}]>({{x}}, w)".format,
        *(st.integers(1, 3), st.integers(0, 2), st.integers(1, 2)),
    ),
    st.builds("{{y}} = ConvTranspose<strides=[{0},2], pads=[1,0,0,1]>({{x}}, w)".format, st.integers(1, 2)),
    st.builds(
        "{{y}} = MaxPool<kernel_shape=[{0},2], strides=[{1},2], pads=[1,0,1,1], ceil_mode={2}>({{x}})".format,
        *(st.integers(2, 3), st.integers(1, 3), st.integers(0, 1)),
    ),
    st.builds(
        """{{y}}_a = Constant<value_ints=[{0}]>() {{y}}_b = Constant<value_ints=[{1}]>()
        {{y}}_c = Constant<value_ints=[{2}]>() {{y}} = Slice({{x}}, {{y}}_a, {{y}}_b, two, {{y}}_c)""".format,
        *(INDICES, INDICES, st.sampled_from([1, 1, 2, 3, -1, -2])),
    ),
    st.builds(
        '{{y}}_s = Constant<value_floats=[1.0,1.0,{0},2.0]>() {{y}} = Resize({{x}}, "", {{y}}_s)'.format,
        st.sampled_from([0.5, 1.5, 2.0]),
    ),
    st.sampled_from(
        [
            "{y} = Transpose<perm=[0,1,3,2]>({x})",
            "{y} = Concat<axis=3>({x}, {x})",
            "{y}_t = Transpose<perm=[0,1,3,2]>({x}) {y} = MatMul({x}, {y}_t)",
            "{y}_p = GlobalAveragePool({x}) {y} = Mul({x}, {y}_p)",
            "{y}, {y}_rest = Split<axis=2, num_outputs=2>({x})",
            # Swap the last two sizes by way of -1.
            """{y}_s = Shape({x}) {y}_g = Gather({y}_s, swap) {y}_t = Concat<axis=0>({y}_g, minus_one)
            {y} = Reshape({x}, {y}_t)""",
            # Pad the height to a multiple of 4, as window attention does.
            """{y}_h = Shape<start=2, end=3>({x}) {y}_m = Mod({y}_h, four) {y}_d = Sub(four, {y}_m)
            {y}_r = Mod({y}_d, four) {y}_p = Concat<axis=0>(zero, {y}_r) {y} = Pad({x}, {y}_p, "", two)""",
            # Keep the first half of the height, by way of floats.
            """{y}_h = Shape<start=2, end=3>({x}) {y}_f = Cast<to=1>({y}_h) {y}_m = Mul({y}_f, half)
            {y}_c = Ceil({y}_m) {y}_e = Cast<to=7>({y}_c) {y} = Slice({x}, zero, {y}_e, two)""",
        ]
    ),
)
CONSTANTS = {"zero": [0], "two": [2], "four": [4], "minus_one": [-1], "swap": [0, 1, 3], "half": np.float32(0.5)}


@given(st.lists(LAYERS, min_size=1, max_size=5), st.integers(1, 3), st.integers(12, 40), st.integers(12, 40))
def test_formulas_agree_with_numbers_and_with_the_runtime(layers, n, h, w):
    body = " ".join(layer.format(x=f"v{index}", y=f"v{index + 1}") for index, layer in enumerate(layers))
    outputs = ", ".join(f"v{index + 1}" for index in range(len(layers)))
    proto = model(f"(float[N,2,H,W] v0) => ({outputs}) {{ {body} }}", w=(2, 2, 3, 3), **CONSTANTS)
    sizes = {"N": n, "H": h, "W": w}
    try:
        real = [output.shape for output in run(proto, v0=np.zeros((n, 2, h, w), np.float32))]
    except Exception:  # the layers shrank the image to nothing
        real = [(0,)]
    assume(all(min(shape[2:], default=0) > 2 for shape in real))

    fixed, symbolic = (onnxlens.cost(proto, dims=given, registry=REGISTRY) for given in (sizes, {}))
    assert [port.shape for port in fixed.outputs] == real
    assert [tuple(dims.substitute(size, sizes) for size in port.shape) for port in symbolic.outputs] == real
    for quantity in "macs", "memory_traffic_bytes", "peak_activation_bytes":
        assert dims.substitute(getattr(symbolic, quantity), sizes) == getattr(fixed, quantity)
