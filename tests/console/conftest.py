"""The console is tested in headless Chromium, against real workers."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.gateway import agents
from tests.gateway.conftest import no_server_errors  # noqa: F401
from tests.gateway.support import serving

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
async def belay(env):
    async with env.worker(agents.plugin()) as belay:
        yield belay
        for gate in list(agents.gates.values()):
            gate.open()


@pytest.fixture(scope="package")
async def http(belay):
    async with serving(belay, temporal_ui="http://127.0.0.1:1/ui/") as http:
        yield http


@pytest.fixture(scope="package")
async def browser():
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("These tests need `chromium` on PATH.")
    async with async_playwright() as playwright:
        options = ["--disable-quic", "--disable-gpu"]
        yield await playwright.chromium.launch(executable_path=path, args=options)


@pytest.fixture
async def page(browser):
    """Fails its test on a script error, or on anything that the page's policy had to block."""
    page, faults = await browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield page
    await page.close()
    assert not faults
