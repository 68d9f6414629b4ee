"""Which sizes the page takes, which it chooses itself, and which it suggests."""

import shlex
from itertools import product

import numpy as np
import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import onnxlens
from pages import enter, figure, find, press, texts
from toys import SAMPLE, decoder, evaluate, model


def pyramid():
    """Its paths join only if both sides, divided by 8 and rounded up, are multiples of 4."""
    text = """(float[1,1,height,width] x) => (y) {
        fine = Conv<strides=[8,8]>(x, k) coarse = Conv<strides=[4,4]>(fine, k)
        up = Resize(coarse, , scales) y = Concat<axis=1>(fine, up)
    }"""
    return model(text, k=(1, 1, 1, 1), scales=np.array([1, 1, 4, 4], np.float32))


def detector():
    """It keeps some of its n cells, and spends two MACs on each."""
    return model("(float[n,4] x) => (y) {i = NonZero(x) f = Cast<to=1>(i) y = MatMul(w, f)}", w=(1, 2))


def positions():
    text = "(float[seq,4] x) => (y) {s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) p = Gather(t, r) y = MatMul(p, w)}"
    return model(text, zero=0, one=1, t=(100, 4), w=(4, 4))


def opened(show, proto):
    return show(onnxlens.report(proto, "nnapi", advice=False))


def value(page, name):
    return page.find_element(By.NAME, name).get_property("value")


GRIDS = {
    decoder: {"batch": [0, 1, 3], "seq": [0, 1, 512], "past_seq": [0, 128], "total_seq": [1, 256, 640]},
    pyramid: {"height": [24, 25, 32, 33, 720, 736], "width": [96, 100]},
    detector: {"n": [0, 1, 63, 64, 1000]},
    positions: {"seq": [1, 64, 65, 100, 101]},
}
AT_SIZES = """
    history.replaceState(null, "", `#${new URLSearchParams(arguments[0])}`);
    dispatchEvent(new Event("hashchange"));
    return document.querySelector("[data-quantity=macs] small")?.textContent.replaceAll(",", "");
"""


def macs_or_refusal(proto, sizes):
    try:
        report = onnxlens.cost(proto, dims=sizes)
    except onnxlens.OnnxLensError:
        return None
    return str(evaluate(report.data()["totals"]["macs"], **report.reference_sizes))


@pytest.mark.parametrize("build", GRIDS)
def test_the_page_refuses_exactly_what_cost_refuses(show, build):
    proto, grid = build(), GRIDS[build]
    page = opened(show, proto)
    for point in product(*grid.values()):
        sizes = dict(zip(grid, point, strict=True))
        assert page.execute_script(AT_SIZES, sizes) == macs_or_refusal(proto, sizes), sizes


def test_a_mask_follows_until_it_is_typed_and_again_once_it_is_emptied(show):
    page = opened(show, decoder())
    enter(page, "input[name=seq]", 512)
    assert (value(page, "total_seq"), figure(page, "macs")) == (str(128 + 512), 512 * 2 * 2 * 2)
    enter(page, "input[name=total_seq]", 256)
    assert texts(page, "#broken button") == ["Try 640."]
    page.refresh()
    assert page.find_element(By.ID, "broken").is_displayed()
    enter(page, "input[name=total_seq]", Keys.BACKSPACE + Keys.TAB)
    assert value(page, "total_seq") == "640"
    assert page.current_url.endswith("#seq=512")


def test_a_guess_shrinks_to_fit_but_a_typed_one_is_blamed(show):
    page = opened(show, detector())
    enter(page, "input[name=n]", 5)
    assert figure(page, "macs") == 2 * 5 * 4
    enter(page, ".guess input", 21)
    assert page.find_element(By.CSS_SELECTOR, ".guess input").get_attribute("aria-invalid") == "true"
    assert texts(page, "#broken button") == ["Try 20."]


def test_suggestions_are_round_and_mend_every_size(show):
    page = opened(show, pyramid())
    enter(page, "input[name=height]", 720)
    assert texts(page, "#broken button") == [f"Try {23 * 32}."]
    enter(page, "input[name=width]", 1000)
    assert texts(page, "#broken button") == [f"Try height={23 * 32}, width={31 * 32}."]
    press(page, "#broken button")
    assert figure(page, "macs") == 92 * 124 + 23 * 31


def test_commands_give_the_sizes_that_were_typed(show):
    page = show(onnxlens.report(SAMPLE, "nnapi"))
    press(page, "summary.plan")
    enter(page, "input[name=height]", 96)
    assert "--shape=image=1,3,96,224" in shlex.split(find(page, ".provider pre").text)
    enter(page, "input[name=height]", Keys.BACKSPACE)
    assert not find(page, ".provider button.copy").is_enabled()
