"""The interactive page in headless Chromium. Skipped without one, unless ONNXLENS_NEED_BROWSER is set."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import onnxlens
from toys import SAMPLE, model


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("ONNXLENS_NEED_BROWSER") else pytest.skip)("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-dev-shm-usage disable-background-networking disable-component-update window-size=1280,900"
    for flag in [
        *flags.split(),
        f"user-data-dir={tmp_path_factory.mktemp('profile')}",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    def open_page(report):
        (tmp_path / "report.html").write_text(report.render("html"), encoding="utf-8")
        browser.get((tmp_path / "report.html").as_uri())
        return browser

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def texts(page, selector):
    return [element.text for element in page.find_elements(By.CSS_SELECTOR, selector)]


def enter(page, selector, text):
    page.find_element(By.CSS_SELECTOR, selector).send_keys(Keys.CONTROL, "a", Keys.NULL, str(text))


def figure(page, quantity):
    return int(texts(page, f"[data-quantity={quantity}] small")[0].replace(",", ""))


def test_a_changed_size_gives_the_librarys_figures(show):
    page, sizes = show(onnxlens.report(SAMPLE)), {"batch": 3, "height": 161, "width": 100_003}
    curve = page.find_element(By.CSS_SELECTOR, "#curve polyline").get_attribute("points")
    for name, size in sizes.items():
        enter(page, f"input[name={name}]", size)
    expected = onnxlens.cost(SAMPLE, dims=sizes)
    for quantity in "macs", "memory_traffic_bytes", "peak_activation_bytes", "peak_memory_bytes":
        assert figure(page, quantity) == getattr(expected, quantity)
    assert expected.peak.node in texts(page, "#peak")[0]
    assert page.find_element(By.CSS_SELECTOR, "#curve polyline").get_attribute("points") != curve


def test_modules_providers_and_plans(show):
    page = show(onnxlens.report(SAMPLE))
    assert {"Inputs and outputs", "Formulas"} <= set(texts(page, ".stack h2"))
    next(
        box for box in page.find_elements(By.CSS_SELECTOR, "#modules button") if box.text.startswith("attention")
    ).click()
    assert texts(page, "#modules button")[0].startswith("sample.onnx/block/attention")
    page.find_elements(By.CSS_SELECTOR, "#provider-shapes button")[1].click()
    nnapi = page.find_element(By.CSS_SELECTOR, ".provider")
    assert len(nnapi.find_elements(By.CSS_SELECTOR, "rect:not(.cpu)")) == 2
    assert "HardSigmoid: the op is not supported" in nnapi.text
    assert "Plan: fix-shapes, then expand-hard-sigmoid" in nnapi.text


def test_seven_thousand_nodes_are_searched_and_sorted_a_page_at_a_time(show):
    body = " ".join(f"v{n + 1} = Relu(v{n})" for n in range(7000))
    page = show(onnxlens.report(model(f"(float[n] v0) => (v7000) {{ {body} }}"), "nnapi", optimize=False, advice=False))
    assert len(texts(page, "#nodes tbody tr")) == 25
    enter(page, "#search", "V699")
    page.find_elements(By.CSS_SELECTOR, "#nodes th button")[-1].click()
    assert texts(page, "#nodes td:first-child") == [*(f"v{n}" for n in range(6999, 6989, -1)), "v699"]


def test_assumptions_uncounted_nodes_and_hostile_names(show):
    proto = model(
        "(float[seq] x, float[past] c, float[total] m) => (y, z) {s = Shape(x) p = Slice(t, zero, s) a = MatMul(x, p) k = Concat<axis=0>(c, x) z = MatMul(k, m) y = com.example.Odd(a)}",
        t=(512,),
        zero=[0],
    )
    proto.graph.node[2].name = name = "</script><img src=x onerror=alert(1)>/<b>"
    page = show(onnxlens.report(proto))
    assert name in texts(page, "#nodes td")
    assert texts(page, "img, b") == []
    assert any(title.startswith("Uncounted") for title in texts(page, "main > .bad h2"))
    enter(page, "input[name=seq]", 512)
    assert (page.find_element(By.NAME, "total").get_property("value"), figure(page, "macs")) == ("640", 512 + 640)
    enter(page, "input[name=seq]", 513)
    assert "seq <= 512" in texts(page, "#broken")[0]


def test_an_empty_model_and_a_plain_page(show):
    assert figure(show(onnxlens.report(model("(float[1] x) => (x) {}"))), "macs") == 0
    assert texts(show(onnxlens.cost(SAMPLE)), "h1") == [onnxlens.cost(SAMPLE).title]


def test_without_reference_sizes_the_page_waits_for_the_reader_s(show):
    proto = model("(float[n] x) => (y) {rows = Reshape(x, size) y = MatMul(rows, w)}", size=[-1, 10007], w=(10007, 2))
    page = show(onnxlens.report(proto, advice=False))
    assert texts(page, "[data-quantity=macs]") == []
    enter(page, "input[name=n]", 10007)
    assert figure(page, "macs") == 2 * 10007


def test_the_estimate_follows_the_sizes(show, tmp_path):
    (device := tmp_path / "sheet.toml").write_text("macs_per_second = 1e6\nbytes_per_second = 1e30")
    page = show(onnxlens.report(model("(float[n,10] x) => (y) {y = MatMul(x, w)}", w=(10, 10)), device=device))
    enter(page, "input[name=n]", 25)
    assert texts(page, "[data-quantity=latency] strong") == ["≥ 2.50 ms"]
