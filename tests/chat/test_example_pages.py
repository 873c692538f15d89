"""The example pages, served by Vite as the manual says, in Chromium."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from strands_belay.devserver.process import free_port
from tests.chat.conftest import PAGES, address
from tests.gateway.support import serving
from tests.processes import Process


@pytest.mark.slow
async def test_each_page_streams_reloads_stops_and_approves(belay, tmp_path):
    if not (shutil.which("chromium") and (PAGES / "node_modules").exists()):
        pytest.skip("It needs Chromium, and `make clients`.")
    port, faults = free_port(), []
    origin, command = f"http://127.0.0.1:{port}", PAGES / "node_modules/.bin/vite"
    vite = await Process.start(command, "--host", "127.0.0.1", "--port", str(port), cwd=PAGES)
    try:
        await vite.logged("ready in")
        async with serving(belay, allowed_origins=[origin]) as http, async_playwright() as driver:
            browser = await driver.chromium.launch(executable_path=shutil.which("chromium"))
            for name in ("agui", "ai-sdk"):
                page = await browser.new_page()
                page.set_default_timeout(20_000)
                page.on("pageerror", faults.append)
                await page.goto(f"{origin}/{name}.html?agent=assistant&gateway={address(http)}")
                await use(belay, page, tmp_path)
            await browser.close()
    finally:
        await vite.kill()
    assert not faults


async def use(belay, page, folder):
    async def send(text):
        await page.get_by_label("Message").fill(text)
        await page.get_by_role("button", name="Send").click()

    await send("pay")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator("ol")).to_contain_text("Got Paid 5.", timeout=30_000)
    await send(f"hold {folder}/never")
    await expect(page.locator("ol")).to_contain_text("First half", timeout=30_000)
    await page.reload()
    await expect(page.get_by_text("First half")).to_have_count(1, timeout=30_000)
    await page.get_by_role("button", name="Stop").click()
    run = await belay.conversation(page.url.rpartition("#")[2]).latest()
    assert (await run.result()).status == "stopped"
    await expect(page.get_by_role("alert")).to_be_empty()
