"""Sizes that look as if data decided them, and follow from the input sizes all the same."""

import numpy as np
import pytest

import onnxlens
from onnxlens.testing import assert_counter, assert_shape_rule
from toys import evaluate, floats, model, profiled

WEIGHTS = {"w": (3, 3), "yes": True, "zero": 0, "one": 1, "two": 2, "first": [0]}
LENGTH = "s = Shape(x) n = Gather(s, zero)"
LOOPS = {
    "while a counter is below a size": f"""{LENGTH} go = Less(zero, n)
        i, y = Loop<body = b (int64 trip, bool c, int64 i0, float[?,3] v) => (bool more, int64 i1, float[?,3] u) {{
            i1 = Add(i0, two) more = Less(i1, n) u = MatMul(v, w)
        }}>("", go, zero, x)""",
    "a state that grows": f"""{LENGTH}
        y = Loop<body = b (int64 trip, bool c, float[?,3] v) => (bool more, float[?,3] u) {{
            more = Identity(c) m = MatMul(v, w) u = Concat<axis=0>(m, x)
        }}>(n, yes, x)""",
    "a list that grows": f"""{LENGTH} empty = SequenceEmpty()
        all = Loop<body = b (int64 trip, bool c, seq(float[3]) held) => (bool more, seq(float[3]) longer) {{
            more = Identity(c) row = Gather(x, trip) m = MatMul(row, w) longer = SequenceInsert(held, m)
        }}>(n, yes, empty)
        stacked = ConcatFromSequence<axis=0, new_axis=1>(all) y = MatMul(stacked, w)""",
}


@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize("n", [1, 2, 7])
def test_a_loop_that_sizes_decide_has_an_exact_formula(text, n, tmp_path):
    proto = model(f"(float[n,3] x) => (y) {{ {text} }}", **WEIGHTS)
    shapes, macs = profiled(proto, tmp_path, x=floats(n, 3))
    assert_counter(proto, macs, dims={"n": n})
    assert [onnxlens.cost(proto, dims={"n": n}).outputs[0].shape] == shapes


def test_every_trip_of_a_long_loop_counts():
    proto = model(f"(float[n,3] x) => (y) {{ {LOOPS['a state that grows']} }}", **WEIGHTS)
    assert onnxlens.cost(proto, dims={"n": 9000}).macs == sum(9000 * trip * 3 * 3 for trip in range(1, 9001))


@pytest.mark.parametrize("n", [1, 4])
def test_the_if_of_a_squeeze_follows_the_size(n, tmp_path):
    proto = model(
        f"""(float[n,3] x) => (y) {{ {LENGTH} lone = Equal(n, one)
            v = If<then_branch = t () => (a) {{a = Squeeze(x, first)}}, else_branch = e () => (b) {{b = Identity(x)}}>(lone)
            y = MatMul(v, w)
        }}""",
        **WEIGHTS,
    )
    report = onnxlens.cost(proto, dims={"n": n})
    assert ([report.outputs[0].shape], report.macs) == profiled(proto, tmp_path, x=floats(n, 3))


@pytest.mark.parametrize("length", [5, 300])
@pytest.mark.parametrize(
    "marked",
    [
        "m = OneHot(picks, depth, values)",
        "z = ConstantOfShape(length) m = ScatterElements(z, picks, ones)",
    ],
)
def test_nonzero_counts_known_contents(marked, length):
    proto = model(
        f"(float[1] x) => (y) {{ {marked} y = NonZero(m) }}",
        picks=[0, 2, 4],
        depth=length,
        length=[length],
        values=np.float32([0, 1]),
        ones=np.ones(3, np.float32),
    )
    assert onnxlens.cost(proto).outputs[0].shape[1] == 3


def test_a_roll_keeps_its_length():
    proto = model(
        """(float[n,3] x) => (y) {
            tail = Slice(x, back, end) head = Slice(x, first, back) y = Concat<axis=0>(tail, head)
        }""",
        back=[-3],
        end=[2**63 - 1],
        first=[0],
    )
    report = onnxlens.cost(proto)
    assert (str(report.outputs[0].shape[0]), report.assumptions) == ("n", ())


@pytest.mark.parametrize("n", [2, 5, 40])
def test_a_backward_slice_is_clamped(n):
    proto = model(
        "(float[n] x) => (y) {y = Slice(x, start, end, first, step)}", start=[9], end=[-99], first=[0], step=[-2]
    )
    assert_shape_rule(proto, dims={"n": n})


@pytest.mark.parametrize(("h", "w"), [(480, 640), (333, 500), (100, 900)])
def test_a_minimum_of_fractions_is_still_rounded_down(h, w):
    """As detectors scale an image: the short side to 800, unless the long one would pass 1333."""
    proto = model(
        """(float[h,w] x) => (y) {
            s = Shape(x) sides = Cast<to=1>(s) short = ReduceMin(sides) long = ReduceMax(sides)
            up = Div(least, short) down = Div(most, long) scale = Min(up, down)
            scaled = Mul(sides, scale) whole = Floor(scaled) size = Cast<to=7>(whole) y = ConstantOfShape(size)
        }""",
        least=np.float32(800),
        most=np.float32(1333),
    )
    scale = min(np.float32(800) / np.float32(min(h, w)), np.float32(1333) / np.float32(max(h, w)))
    assert onnxlens.cost(proto, dims={"h": h, "w": w}).outputs[0].shape == tuple(
        int(np.float32(n) * scale) for n in (h, w)
    )
    opened = onnxlens.cost(proto)
    assert opened.assumptions or any(symbol.origin == "data" for symbol in opened.symbols)


def test_unbind_gives_each_slice():
    proto = model(
        "(float[4,n,3] x) => (y) {all = SplitToSequence<keepdims=0>(x) v = SequenceAt(all, two) y = MatMul(v, w)}",
        **WEIGHTS,
    )
    assert_shape_rule(proto, dims={"n": 5})
    assert_counter(proto, 5 * 3 * 3, dims={"n": 5})


def test_the_tokens_that_experts_are_given_add_up(tmp_path):
    experts = "".join(
        f"""mask{e} = Gather(masks, {number}) at{e} = NonZero(mask{e}) rows{e} = Gather(at{e}, one)
            given{e} = Gather(x, rows{e}) y{e} = MatMul(given{e}, w) """
        for e, number in enumerate(["zero", "one", "two"])
    )
    proto = model(
        f"""(float[10,3] x) => (y0, y1, y2) {{
            best, chosen = TopK(x, k) hot = OneHot(chosen, three, values) masks = Transpose<perm=[2,1,0]>(hot) {experts}
        }}""",
        k=[2],
        three=3,
        values=[0, 1],
        **WEIGHTS,
    )
    _, macs = profiled(proto, tmp_path, x=floats(10, 3))
    assert evaluate(onnxlens.cost(proto).data()["totals"]["macs"]) == macs == 10 * 2 * 3 * 3


def test_dilated_same_pooling_follows_the_spec_and_says_so():
    proto = model('(float[1,1,9] x) => (y) {y = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x)}')
    report = onnxlens.cost(proto)
    assert report.outputs[0].shape == (1, 1, 9)
    assert "spec" in report.assumptions[0]


def test_a_formula_that_is_too_large_costs_only_its_own_quantity():
    ports = ", ".join(f"float[n{i}] x{i}" for i in range(80))
    joined = f"c = Concat<axis=0>({', '.join(f'x{i}' for i in range(80))})"
    proto = model(
        f"({ports}, float[2,3] z) => (outer, y) {{ {joined} u = Unsqueeze(c, last) outer = Mul(u, c) y = MatMul(z, w) }}",
        last=[1],
        w=(3, 3),
    )
    report = onnxlens.cost(proto)
    assert (report.macs, report.complete) == (18, True)
    assert "memory_traffic_bytes" in report.lower_bounds
