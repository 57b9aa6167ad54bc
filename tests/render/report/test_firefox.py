"""The page loads and draws in Debian's Firefox, which may look up no host."""

import shutil

import pytest

from tests.render.report.pages import wait_until_drawn


def test_firefox_draws_it(real):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright: pip install playwright")
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox: apt-get install firefox-esr")
    offline = {
        "network.dns.disabled": True,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
    }
    with playwright.sync_playwright() as driver:
        browser = driver.firefox.launch(channel="moz-firefox", executable_path=executable, firefox_user_prefs=offline)
        page = browser.new_page()
        page.goto(real("sglang")[0].as_uri())
        wait_until_drawn(page)
        for drawn in (".bar span", "#steps .frame", "#flame .frame", "#tree-rows .row", "#roofline circle"):
            assert page.locator(drawn).first.evaluate("node => node.getBoundingClientRect().width") > 0, drawn
        browser.close()
