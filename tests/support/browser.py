"""A page object for the dashboard."""

from datetime import UTC, datetime
from urllib.parse import urlencode

from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from support.servers import wait_until

PREFIX = "dashboard"
OLD_DAY = datetime(2020, 3, 4, tzinfo=UTC)


class DashboardPage:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url, width=1200, **query):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.get(f"{url}/?{urlencode(query)}")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def evaluate_all(self, selector, expression):
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
        return self.driver.execute_script(script, selector)

    def get_texts(self, selector):
        """Return the text of each visible element that matches `selector`."""
        found = self.evaluate_all(selector, "node.checkVisibility() ? node.textContent : null")
        return [text for text in found if text is not None]

    def wait_for_texts(self, selector, *texts):
        """Wait until the first matches of `selector` have `texts`."""
        wait_until(
            lambda: self.get_texts(selector)[: len(texts)] == list(texts), f"{texts} in {selector}", 30
        )

    def get_bounding_boxes(self, selector):
        return self.evaluate_all(selector, "node.getBoundingClientRect().toJSON()")

    def get_option_texts(self, selector):
        return self.evaluate_all(f"{selector} option", "node.textContent")

    def select_option(self, selector, value):
        wait_until(
            lambda: value in self.evaluate_all(f"{selector} option", "node.value"), f"{value} in {selector}"
        )
        Select(self.find(selector)).select_by_value(value)

    def enter_text(self, selector, text):
        self.find(selector).clear()
        self.find(selector).send_keys(text + Keys.ENTER)
