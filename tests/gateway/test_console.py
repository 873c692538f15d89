"""The console, in headless Chromium."""

import json
import shutil

import pytest
from fastapi import FastAPI
from playwright.async_api import async_playwright, expect
from starlette.responses import HTMLResponse

from strands_belay.gateway import create_app
from tests.gateway.agents import gates
from tests.gateway.support import hosting, serving, settled, start, watched
from tests.support import unique

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
async def browser():
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("These tests need `chromium` on PATH.")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(
            executable_path=path, args=["--disable-quic", "--disable-gpu"]
        )


@pytest.fixture
async def page(browser):
    """Fails its test on a script error, or on anything that the page's policy had to block."""
    page, faults = await browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield page
    await page.close()
    assert not faults


def part(page, name):
    return page.locator(f"[data-part={name}]")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def open_run(page, http, id):
    await page.goto(f"{http.base_url}#/runs/{id}")


async def start_in_page(page, agent, prompt):
    await page.locator("[name=agent]").select_option(agent)
    await page.get_by_label("Prompt").fill(prompt)
    await button(page, "Start").click()


async def test_start_watch_reload_stop_and_resume(page, http):
    gate, requests = unique(), []
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(str(http.base_url))
    await start_in_page(page, "held", gate)
    for _ in range(2):
        await expect(part(page, "timeline")).to_have_text("Before the gate.")
        await expect(part(page, "status")).to_have_text("running")
        await expect(part(page, "prompt")).to_contain_text(gate)
        await page.reload()
    id = page.url.rpartition("/")[2]
    await expect(page.locator("#runs [aria-current]")).to_contain_text(id)
    link = f"http://127.0.0.1:1/ui/namespaces/default/workflows/{id}"
    await expect(page.get_by_role("link", name="Open in Temporal")).to_have_attribute("href", link)

    await button(page, "Stop").click()
    await expect(part(page, "status")).to_have_text("stopped")
    await expect(part(page, "timeline")).to_contain_text("Before the gate.")
    gates[gate].open()
    await button(page, "Resume").click()
    await expect(part(page, "status")).to_have_text("completed")
    await expect(part(page, "timeline")).to_contain_text("After it.")
    assert id not in page.url
    assert all(url.startswith(str(http.base_url)) for url in requests)


async def test_a_tool_shows_its_progress_and_result_and_a_steer_is_heard(page, http):
    gate = unique()
    await open_run(page, http, await start(http, "searcher", gate))
    tool = page.locator(".tool")
    await expect(tool.locator(".report")).to_have_text("Reading")
    await expect(tool.locator("progress")).to_have_attribute("max", "4")
    await page.get_by_label("Message").fill("briefly")
    await page.keyboard.press("Enter")
    await expect(part(page, "timeline")).to_contain_text("briefly")
    gates[gate].open()
    await expect(part(page, "timeline")).to_contain_text("Heard: briefly")
    await tool.locator("summary").click()
    await expect(tool).to_contain_text("<b>3 hits</b>")


@pytest.mark.parametrize(
    ("choice", "answer", "result"), [("Approve", "yes", "pay 1"), ("Deny", "no", "Refused.")]
)
async def test_a_question_survives_a_reload_and_is_answered(page, http, choice, answer, result):
    await open_run(page, http, await start(http, "payer"))
    await expect(part(page, "status")).to_have_text("waiting")
    await page.reload()
    await button(page, choice).click()
    await expect(part(page, "status")).to_have_text("completed")
    await expect(page.locator(".question")).to_have_count(0)
    await expect(part(page, "timeline").locator(".said .text")).to_have_text(answer)
    assert result in (await http.get(f"/runs/{page.url.rpartition('/')[2]}/messages")).text


async def test_sub_agents_failures_and_pipelines_are_shown(page, http):
    await open_run(page, http, await start(http, "boss"))
    await expect(page.locator(".child")).to_contain_text("A draft.")
    await expect(page.locator(".child .badge")).to_have_text("completed")
    await open_run(page, http, await start(http, "broken"))
    await expect(page.locator(".ending")).to_contain_text("The key is wrong.")
    await open_run(page, http, await start(http, "Shout", "quiet"))
    await expect(part(page, "timeline")).to_contain_text("QUIET")
    await open_run(page, http, "nobody")
    await expect(part(page, "connection")).to_contain_text("No run with the id 'nobody'")


async def test_a_retry_takes_back_the_text_of_the_failed_attempt(page, http):
    gate = unique()
    await open_run(page, http, await start(http, "stumbler", gate))
    await expect(part(page, "timeline")).to_contain_text("First try.")
    gates[gate].open()
    await expect(part(page, "status")).to_have_text("completed")
    await expect(part(page, "timeline").locator(".text")).to_have_text(["Second try."])


async def test_markup_from_a_user_or_a_model_stays_text_and_a_follow_up_works(page, http):
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script>"
    id = await start(http, "echo", markup, id=unique("<i>a/b</i>"))
    await page.goto(str(http.base_url))
    await page.get_by_label("Filter by agent").select_option("echo")
    await page.get_by_label("Filter by status").select_option("completed")
    await page.locator("#runs a", has_text=id).click()
    await expect(part(page, "timeline").locator(".text")).to_have_text(markup)
    assert await page.locator(":is(main, nav) :is(img, script, i)").count() == 0
    assert set(await page.locator("#runs strong").all_inner_texts()) == {"echo"}
    await page.get_by_label("Message").fill("more")
    await button(page, "Send").click()
    await expect(part(page, "timeline").locator(".text")).to_have_text(f"{markup} | more")
    await expect(part(page, "prompt")).to_contain_text("2 earlier messages")


async def test_a_refused_start_keeps_the_prompt(page, http):
    await page.goto(str(http.base_url))
    await start_in_page(page, "echo", "  ")
    await expect(part(page, "problem")).to_contain_text("is empty")
    await page.reload()
    await expect(page.get_by_label("Prompt")).to_have_value("  ")


async def test_it_carries_on_across_a_restart_of_the_gateway(page, belay):
    gate = unique()
    async with serving(belay) as http:
        await open_run(page, http, await start(http, "held", gate))
        await expect(part(page, "timeline")).to_have_text("Before the gate.")
    await expect(part(page, "connection")).to_contain_text("Reconnecting")
    gates[gate].open()
    async with serving(belay, port=http.base_url.port):
        await expect(part(page, "status")).to_have_text("completed")
        await expect(part(page, "timeline").locator(".text")).to_have_text(
            ["Before the gate. After it."]
        )
        await expect(part(page, "connection")).to_be_hidden()


async def test_under_a_prefix_it_asks_for_the_token_once(page, belay):
    app = FastAPI()
    app.mount("/tools/belay", create_app(belay, token="secret"))
    async with hosting(app) as http:
        await page.goto(str(http.base_url.join("/tools/belay")))
        for token in ("wrong", "secret"):
            await page.get_by_label("Token", exact=True).fill(token)
            await button(page, "Continue").click()
            if token == "wrong":
                await expect(page.get_by_role("dialog")).to_contain_text("was refused")
        await start_in_page(page, "echo", "hello")
        await expect(part(page, "status")).to_have_text("completed")
        await page.reload()
        await expect(part(page, "timeline")).to_contain_text("hello")


async def test_a_browser_can_give_its_token_on_a_websocket(page, belay):
    script = """(token) => {
        const encoded = btoa(token).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
        const socket = new WebSocket("/ws", ["belay", `bearer.${encoded}`]);
        socket.onopen = () => socket.send(JSON.stringify({type: "cancel"}));
        return new Promise((done) => {
            socket.onmessage = socket.onerror = (event) => done(event.data);
        });
    }"""
    async with serving(belay, token="a?>~b???") as http:
        await page.goto(str(http.base_url))
        assert await page.evaluate(script, "a?>~b???") == '{"type":"no_task_running"}'


async def test_a_page_on_another_origin_can_neither_start_nor_stop_a_run(page, http):
    other = FastAPI()
    other.get("/")(lambda: HTMLResponse("<title>Another site</title>"))
    gate, unwanted = unique(), unique()
    id = await start(http, "held", gate)
    script = """async ([gateway, id, unwanted]) => {
        const body = JSON.stringify({agent: "echo", prompt: "hi", id: unwanted});
        await Promise.allSettled([
            fetch(`${gateway}/runs`, {method: "POST", mode: "no-cors", body}),
            fetch(`${gateway}/runs/${id}/stop`, {method: "POST", mode: "no-cors"}),
            fetch(`${gateway}/runs/${id}/events?on_disconnect=stop`, {mode: "no-cors"}),
        ]);
        const socket = new WebSocket(`${gateway}/ws`);
        return new Promise((done) => socket.onopen = socket.onerror = (event) => done(event.type));
    }"""
    async with hosting(other) as site:
        await page.goto(str(site.base_url))
        assert (
            await page.evaluate(script, [str(http.base_url).rstrip("/"), id, unwanted]) == "error"
        )
        await page.goto("about:blank")
    gates[gate].open()
    assert (await settled(http, id))["status"] == "completed"
    assert (await http.get(f"/runs/{unwanted}")).status_code == 404


async def test_a_rewritten_reply_replaces_what_streamed_and_a_guardrail_is_named(page, http):
    await settled(http, id := await start(http, "echo", "Card 4111"))
    *events, finished = await watched(http, id)
    finished["result"] |= {"text": "Card ****", "stop_reason": "guardrail_intervened"}
    events += [events[-1] | {"type": "rewritten", "source": "", "text": "Card ****"}, finished]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    await page.route(
        lambda url: "/events" in url,
        lambda route: route.fulfill(body=body, content_type="text/event-stream"),
    )
    await open_run(page, http, id)
    await expect(page.locator(".ending")).to_contain_text("guardrail_intervened")
    await expect(page.locator(".flow > p.text")).to_have_text(["Card ****"])
