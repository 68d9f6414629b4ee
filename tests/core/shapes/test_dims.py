"""The algebra against Python's own integers."""

import operator

import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from onnxlens import ModelError
from onnxlens.algebra import dims, symbolic
from onnxlens.algebra.printing import short_form
from toys import evaluate

H, W = dims.symbol("H"), dims.symbol("W")

OPERATIONS = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    max: dims.maximum,
    min: dims.minimum,
    operator.floordiv: dims.floor_div,
}
trees = st.recursive(
    st.sampled_from(["H", "W"]) | st.integers(-9, 9),
    lambda inner: (
        st.tuples(st.sampled_from(list(OPERATIONS)[:-1]), inner, inner)
        | st.tuples(st.just(operator.floordiv), inner, st.sampled_from([-3, 1, 2, 3, 4, 8]))
    ),
    max_leaves=8,
)


def computed(tree, sizes, operations):
    if isinstance(tree, tuple):
        return operations(tree[0])(*(computed(part, sizes, operations) for part in tree[1:]))
    return sizes.get(tree, tree)


@given(trees, st.integers(0, 70), st.integers(0, 70))
def test_a_formula_gives_what_integers_give(tree, h, w):
    expected = computed(tree, {"H": h, "W": w}, lambda operation: operation)
    formula = dims.simplify(computed(tree, {"H": H, "W": W}, OPERATIONS.get))
    assert dims.substitute(formula, {"H": h, "W": w}) == expected
    assert evaluate(dims.formula(formula), H=h, W=w) == expected
    assert evaluate(str(formula), H=h, W=w) == expected
    assert sympy.sympify(formula).subs({"H": h, "W": w}) == expected
    assert symbolic.lower_bound(formula) <= expected


def test_a_chain_of_strides_stays_flat():
    size = H
    for _ in range(5):
        size = dims.floor_div(size - 1, 2) + 1
    assert dims.formula(dims.simplify(size)) == "(H + 31)//32"


def test_polynomials_divide_exactly():
    assert dims.floor_div(dims.product([H - 2, W - 2, 6]), 2 * H - 4) == 3 * W - 6


def test_pythons_own_operators_are_understood():
    assert dims.simplify((H + 4) // 2 + H % 2) == H - dims.floor_div(H, 2) + 2


def test_a_short_form_comes_with_its_condition():
    area = dims.product([64, dims.ceil_div(H, 4), dims.ceil_div(W, 8)])
    assert short_form(area) == (2 * H * W, "H and W are multiples of 8")


def test_formulas_beyond_the_limits_are_refused():
    size = H + W + 1
    with pytest.raises(ModelError, match="beyond the limits"):
        for _ in range(20):
            size = dims.product([size, size])


monomials = st.lists(st.sampled_from([H, W, 1 / H, dims.floor_div(H, 2), dims.maximum(H, W)]), max_size=4)
sums = st.lists(st.tuples(st.fractions(-3, 3, max_denominator=2), monomials), max_size=5)


@given(sums, sums)
def test_sums_and_products_are_the_expressions_that_sympy_would_build(first, second):
    a, b = (sympy.Add(*(sympy.Mul(sympy.Rational(c), *parts) for c, parts in each)) for each in (first, second))
    assert sympy.sympify(dims.difference(a, b)) == a - b
    assert sympy.sympify(dims.product((a, b))) == sympy.Add(
        *(x * y for x in a.as_ordered_terms() for y in b.as_ordered_terms())
    )
