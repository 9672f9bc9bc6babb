"""Headless Chromium, restricted to loopback."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import pytest
from playwright.sync_api import Error, Page, sync_playwright

# other.test is a second origin, for cross-site tests.
HOST_RESOLVER_RULES = "MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


@contextmanager
def open_browser_page(width: int, height: int) -> Iterator[Page]:
    """Open a page with this viewport. On exit, assert that no script on it raised an error."""
    executable = shutil.which("chromium")
    if not executable:
        pytest.skip("Chromium is not installed")
    flags = ["--disable-quic", "--no-proxy-server", f"--host-resolver-rules={HOST_RESOLVER_RULES}"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable, args=flags) as browser:
        page = browser.new_context(viewport={"width": width, "height": height}).new_page()
        script_errors: list[Error] = []
        page.on("pageerror", lambda error: script_errors.append(error))
        yield page
        assert script_errors == []
