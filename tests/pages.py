"""Reading and using a page in the browser."""

from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys


def resize(page, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def settle(page):
    page.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")


def find(page, selector, start=""):
    return next(each for each in page.find_elements(By.CSS_SELECTOR, selector) if each.text.startswith(start))


def press(page, selector, start=""):
    find(page, selector, start).send_keys(Keys.ENTER)
    settle(page)


def edges(page, element):
    return page.execute_script("return arguments[0].getBoundingClientRect().toJSON()", element)


def texts(page, selector):
    return [element.text for element in page.find_elements(By.CSS_SELECTOR, selector)]


def enter(page, selector, text):
    page.find_element(By.CSS_SELECTOR, selector).send_keys(Keys.CONTROL, "a", Keys.NULL, str(text))


def figure(page, quantity):
    return int(texts(page, f"[data-quantity={quantity}] small")[0].replace(",", "").removeprefix("≥"))
