"""Headless Chromium, and a real `cutline serve` for it to visit."""

import os

import pytest
from selenium import webdriver

import cutline
from cutline.demo.service import run_cutline_service
from support.browser import OLD_DAY, PREFIX, DashboardPage

_QUIET = "gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"


@pytest.fixture(scope="module")
def browser(find_program):
    options = webdriver.ChromeOptions()
    options.binary_location = find_program("chromium", "chromium-browser")
    for flag in ("--headless", "--no-first-run", *(f"--disable-{name}" for name in _QUIET)):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser):
    yield DashboardPage(browser)
    browser.get("about:blank")
    # A script's error, or a breach of the content security policy. Refused requests are part of the tests.
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture(scope="module")
def boards(default_url):
    with cutline.connect(default_url, prefix=PREFIX) as db:
        arena = db.create_board("arena", exact=50, periods=["all", "daily"], badges=[1, 10, 50])
        arena.submit_many([(f"p{n}", n) for n in range(1, 4001)])
        arena.submit("veteran", 7, at=OLD_DAY)
        # Otherwise the service's promoter could change the bounds between the page's read and a test's.
        arena.promote()
        yield db


@pytest.fixture(scope="module")
def service_url(browser, boards, default_url):
    with run_cutline_service(default_url, PREFIX, arguments=["--timeout", "20"]) as service:
        yield service.url
