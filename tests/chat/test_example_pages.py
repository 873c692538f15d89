"""The example pages, served by Vite as the manual says, in Chromium."""

import re
import shutil

import pytest
from playwright.async_api import expect

from strands_belay.devserver.process import free_port
from tests.chat import app
from tests.chat.conftest import PAGES, address
from tests.console.conftest import browser, page  # noqa: F401
from tests.console.support import button, double_click, go
from tests.gateway.support import serving
from tests.processes import Process
from tests.support import PNG


@pytest.fixture(scope="module")
async def origin():
    if not (shutil.which("chromium") and (PAGES / "node_modules").exists()):
        pytest.skip("It needs Chromium, and `make clients`.")
    port, command = free_port(), PAGES / "node_modules/.bin/vite"
    vite = await Process.start(command, "--host", "127.0.0.1", "--port", str(port), cwd=PAGES)
    try:
        await vite.logged("ready in")
        yield f"http://127.0.0.1:{port}"
    finally:
        await vite.kill()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["agui", "ai-sdk"])
async def test_a_page_through_approvals_a_stop_a_refusal_and_a_restart(
    belay,
    page,  # noqa: F811
    origin,
    name,
    tmp_path,
):
    async def send(text):
        await page.get_by_label("Message").fill(text)
        await button(page, "Send").click()

    async def until_idle():
        await expect(button(page, "Stop")).to_be_disabled()

    log, alert, before = page.locator("ol"), page.get_by_role("alert"), len(app.paid)
    async with serving(belay, allowed_origins=[origin]) as http:
        await page.goto(f"{origin}/{name}.html?agent=assistant&gateway={address(http)}")
        await send("twice")
        conversation = belay.conversation(page.url.rpartition("#")[2])
        await expect(button(page, "Approve")).to_have_count(2)
        await expect(log).to_contain_text("1234567890123456789")
        await double_click(page, button(page, "Deny").first)
        await button(page, "Approve").click()
        await expect(log).to_contain_text("Got Refused.")
        assert app.paid[before:] == [7]

        await send("pay")
        await expect(button(page, "Approve")).to_be_visible()
        await button(page, "Stop").click()
        await expect(button(page, "Approve")).to_have_count(0)
        await until_idle()

        unsupported = {"name": "a.zip", "mimeType": "application/zip", "buffer": b"a"}
        await page.get_by_label("Attach files").set_input_files(unsupported)
        await send("chart")
        await expect(alert).to_contain_text("is not supported")
        await expect(page.get_by_label("Message")).to_have_value("chart")
        await button(page, "Send").click()
        async with page.expect_download() as saving:
            await button(page, "Download chart.png").click()
        assert (await (await saving.value).path()).read_bytes() == PNG
        await until_idle()

        await send(f"hold {tmp_path}/go")
        await expect(log).to_contain_text("First half")
        await page.reload()
        await expect(page.get_by_text("First half")).to_have_count(1)
        await send(" ")
    await expect(alert).to_contain_text("Trying again")
    (tmp_path / "go").touch()
    async with serving(belay, port=http.base_url.port, allowed_origins=[origin]):
        await expect(page.get_by_text("First half, second half.")).to_have_count(1)
        await until_idle()
    await send("one\ntwo")
    await expect(alert).to_contain_text("Trying again")
    async with serving(belay, port=http.base_url.port, allowed_origins=[origin]):
        await expect(log).to_contain_text("Heard twice")
        await expect(alert).to_be_empty()
        await until_idle()
        assert await page.locator(".user").last.inner_text() == "one\ntwo"
        prompts = [turn.prompt async for turn in conversation.turns()]
        assert prompts == ["twice", "pay", "chart", f"hold {tmp_path}/go", "one\ntwo"]
        await button(page, "New chat").click()
        await expect(page.locator("li")).to_have_count(0)

        await page.goto(f"{origin}/{name}.html?agent=team&gateway={address(http)}")
        await send("go")
        await expect(page.locator(".assistant")).to_have_text(["I am two."])
        assert (await log.inner_text()).count("I am two.") == 1


@pytest.mark.slow
async def test_the_tutorial_in_a_browser_with_a_stop_on_the_way(env, page, origin):  # noqa: F811
    async def send(text):
        await page.get_by_label("Message").fill(text)
        await button(page, "Send").click()

    tutorial, module = (PAGES.parent.parent / "docs/tutorial.md").read_text(), {}
    exec(re.search(r"```python\n(# app\.py\n.*?)```", tutorial, re.DOTALL)[1], module)
    async with (
        env.worker(module["plugin"]) as belay,
        serving(belay, allowed_origins=[origin]) as http,
    ):
        booking = await belay.start("guide", "Book me a bed.")
        await page.goto(f"{origin}/agui.html?agent=guide&gateway={address(http)}")
        await send("A bed, please.")
        await expect(page.locator(".assistant")).to_contain_text("The Hörnli")
        await button(page, "Stop").click()
        await expect(button(page, "Stop")).to_be_disabled()
        await send("Go on.")
        await expect(button(page, "Approve")).to_be_visible()
        await page.reload()
        await double_click(page, button(page, "Approve"))
        await expect(page.locator(".assistant").last).to_have_text("The booking tool says: Booked.")
        await expect(page.get_by_role("alert")).to_be_empty()

        await go(page, http, "inbox")
        await expect(page.locator(".question")).to_contain_text(booking.id)
        await double_click(page, button(page, "Approve"))
        assert (await booking.result()).text.strip() == "The booking tool says: Booked."
