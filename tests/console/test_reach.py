"""The console by keyboard, on a phone, in the dark, behind a proxy, and from other sites."""

import asyncio
import shutil
from contextlib import AsyncExitStack

import pytest
from fastapi import FastAPI
from playwright.async_api import expect
from starlette.responses import HTMLResponse
from temporalio.client import Client

from strands_belay import Belay
from strands_belay.devserver.process import HOST, free_port
from strands_belay.gateway import create_app
from strands_belay.testing import Environment
from tests.console.app import App
from tests.console.support import button, go, has_status, sign_in, start_in_page
from tests.conversations.support import say
from tests.gateway.agents import gates
from tests.gateway.support import client, hosting, serving, settled, start
from tests.processes import ROOT, Process
from tests.support import eventually, next_event, unique

AXE = ROOT / "node_modules/axe-core/axe.min.js"
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    server {{
        listen 127.0.0.1:{port};
        location /tools/belay/ {{
            proxy_pass {gateway}/;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Prefix /tools/belay;
        }}
    }}
}}
"""


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
async def test_every_page_passes_axe_and_fits_its_screen(page, env, scheme, width):
    async def check(ready):
        await expect(ready.first).to_be_visible()
        violations = (await page.evaluate("axe.run()"))["violations"]
        assert [(it["id"], it["nodes"][0]["html"]) for it in violations] == []
        assert await page.evaluate("document.documentElement.scrollWidth") <= width

    if not AXE.exists():
        pytest.skip("axe-core is not installed. `make clients` does that.")
    await page.emulate_media(color_scheme=scheme)
    await page.set_viewport_size({"width": width, "height": 800})
    async with env.worker(App().plugin()) as belay, serving(belay) as http:
        done = await say(belay, "Pay.", "c", "direct")
        await next_event(asking := await belay.start("team", "Pay."), "waiting")
        await page.goto(str(http.base_url))
        await page.evaluate(AXE.read_text())
        for place, ready in {
            "runs": ".runs li",
            "inbox": ".question",
            f"runs/{asking.id}": ".asked",
            "new": "[name=agent]:has(option)",
            "conversations": ".list li",
            "conversations/c": ".answer",
            f"runs/{done.id}": ".file img",
        }.items():
            await go(page, http, place)
            await check(page.locator(ready))
            if place == "runs":
                assert (await page.locator(ready).first.bounding_box())["y"] < 300
        await button(page, "Fork…").click()
        await check(page.get_by_role("dialog"))


async def test_a_run_is_started_and_approved_by_keyboard_alone(page, http):
    async def tab_to(target, key="Tab"):
        await expect(target).to_be_visible()
        for _ in range(30):
            await page.keyboard.press(key)
            if await target.evaluate("it => it === document.activeElement"):
                return
        raise AssertionError(f"Tab never reaches {target}.")

    await page.goto(str(http.base_url))
    await tab_to(page.get_by_role("link", name="New run"), "Shift+Tab")
    await page.keyboard.press("Enter")
    await tab_to(page.locator("[name=agent]:has(option)"))
    await page.keyboard.type("payer")
    await tab_to(page.get_by_label("Prompt"))
    await page.keyboard.type("Pay.")
    await page.keyboard.press("Control+Enter")
    await tab_to(button(page, "Approve"))
    await page.keyboard.press("Enter")
    await has_status(page, "completed")


async def test_behind_nginx_under_a_prefix_text_streams(page, http, tmp_path):
    if not (nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("This test needs `nginx`.")
    port, gateway = free_port(), str(http.base_url).rstrip("/")
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, gateway=gateway))
    proxy = await Process.start(nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr")
    try:
        await eventually((tmp_path / "nginx.pid").exists)
        await page.goto(base := f"http://127.0.0.1:{port}/tools/belay/")
        await start_in_page(page, "held", gate := unique())
        await expect(page.locator(".timeline .text")).to_have_text("Before the gate.")
        gates[gate].open()
        await has_status(page, "completed")
        async with client(port) as outside:
            card = await outside.get(f"{base}a2a/echo/.well-known/agent-card.json")
        assert card.json()["url"] == f"{base}a2a/echo"
    finally:
        await proxy.kill()


async def test_mounted_under_a_prefix_it_asks_for_the_token_once(page, belay):
    app = FastAPI()
    app.mount("/tools/belay", create_app(belay, token="secret"))
    async with hosting(app) as http:
        await page.goto(str(http.base_url.join("/tools/belay")))
        await sign_in(page, "wrong")
        await expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
        await sign_in(page, "secret")
        await start_in_page(page, "echo", "hello")
        await has_status(page, "completed")
        await page.reload()
        await expect(page.locator(".timeline")).to_contain_text("hello")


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


async def test_a_page_says_when_the_gateway_cannot_reach_temporal(page):
    async with AsyncExitStack() as gateway:
        async with Environment() as env:
            http = await gateway.enter_async_context(serving(Belay(env.client)))
        await go(page, http, "new")
        await expect(page.locator(".outage")).to_contain_text("cannot reach Temporal")


async def test_a_page_says_so_too_if_temporal_has_never_answered(page):
    client = await Client.connect(f"{HOST}:{free_port()}", lazy=True)
    async with serving(Belay(client)) as http:
        await go(page, http, "runs")
        await expect(page.locator(".outage")).to_contain_text("cannot reach Temporal")
        start = http.post("/runs", json={"agent": "a", "prompt": "go"})
        reads = map(http.get, ("/readyz", "/runs/a", "/ai-sdk/a/c/messages"))
        assert [it.status_code for it in await asyncio.gather(start, *reads)] == [503] * 4
