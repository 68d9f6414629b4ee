"""A headless Chromium. Tests that use it are skipped without one, unless ONNXLENS_NEED_BROWSER is set."""

import os
import shutil

import pytest
from selenium import webdriver

from pages import resize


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
    def open_page(report, width=1280):
        resize(browser, width)
        (tmp_path / "report.html").write_text(report.render("html"), encoding="utf-8")
        browser.get((tmp_path / "report.html").as_uri())
        return browser

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
