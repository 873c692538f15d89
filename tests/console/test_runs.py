"""Starting, watching, steering, stopping and resuming one run."""

import base64
import json

from playwright.async_api import expect
from pydantic import SecretStr
from strands import Agent, tool

from strands_belay import Limits
from strands_belay.cli.render import formatting
from strands_belay.testing import ScriptedModel, ToolUse
from tests.console.app import DOT, App
from tests.console.support import (
    button,
    has_status,
    listed,
    lose_one_reply,
    open_run,
    shown_run,
    start_in_page,
)
from tests.gateway.agents import gates
from tests.gateway.support import serving, settled, start, watched
from tests.support import unique


async def test_start_watch_reload_stop_and_resume_once(page, http, belay):
    gate, requests = unique(), []
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(str(http.base_url))
    await start_in_page(page, "held", gate)
    for _ in range(2):
        await expect(page.locator(".timeline .text")).to_have_text("Before the gate.")
        await has_status(page, "running")
        await expect(page.locator(".prompt")).to_contain_text(gate)
        await page.reload()
    id = shown_run(page)
    link = f"http://127.0.0.1:1/ui/namespaces/default/workflows/{id}"
    await expect(page.get_by_role("link", name="Open in Temporal")).to_have_attribute("href", link)
    await button(page, "Stop").dblclick()
    await has_status(page, "stopped")
    gates[gate].open()

    await lose_one_reply(page, "**/resume")
    await button(page, "Resume").click()
    await expect(page.get_by_role("alert")).to_have_text("The gateway did not answer.")
    await button(page, "Resume").dblclick()
    await has_status(page, "completed")
    resumed = shown_run(page)
    await page.locator(".facts").get_by_role("link", name=id).click()
    await expect(page.locator(".facts")).to_contain_text(f"Resumed as{resumed}")
    await expect(button(page, "Resume")).to_have_count(0)
    assert [row.id for row in await listed(belay, 1, resumes=id)] == [resumed]
    assert all(url.startswith(str(http.base_url)) for url in requests)


async def test_a_run_that_was_resumed_elsewhere_offers_only_a_fork(page, http, belay):
    run = await belay.start("broken", "go")
    await run.result()
    await (await run.resume()).result()
    await listed(belay, 1, resumes=run.id)
    await open_run(page, http, run.id)
    await expect(page.locator(".facts")).to_contain_text("Resumed as")
    await expect(page.locator(".ending")).to_contain_text("The key is wrong.")
    assert (await button(page, "Resume").count(), await button(page, "Fork…").count()) == (0, 1)


async def test_a_start_whose_reply_is_lost_makes_one_run(page, env):
    async with env.worker((app := App()).plugin()) as belay, serving(belay) as http:
        await page.goto(str(http.base_url))
        await start_in_page(page, "direct", "  ")
        await expect(page.get_by_role("alert")).to_contain_text("is empty")
        await lose_one_reply(page, "**/runs")
        await start_in_page(page, "direct", "Pay.")
        await expect(page.get_by_role("alert")).to_have_text("The gateway did not answer.")
        await page.reload()
        await expect(page.get_by_label("Prompt")).to_have_value("Pay.")
        await expect(page.locator("[name=agent]")).to_have_value("direct")
        await button(page, "Start").dblclick()
        await has_status(page, "completed")
    assert app.paid == [1250]


async def test_a_tool_shows_its_progress_and_a_steer_is_heard_once(page, http):
    await open_run(page, http, id := await start(http, "searcher", gate := unique()))
    tool = page.locator(".tool")
    await expect(tool.locator(".report")).to_have_text("Reading")
    await expect(tool.locator("progress")).to_have_attribute("max", "4")
    await lose_one_reply(page, "**/steer")
    await page.get_by_label("Steer the run").fill(gate)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("The gateway did not answer.")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Steer the run")).to_have_value("")
    await expect(page.locator(".said .text")).to_have_text([gate, gate])

    await page.keyboard.type("too late")
    gates[gate].open()
    await has_status(page, "completed")
    await expect(page.get_by_label("Steer the run")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("this steer was not sent")
    await tool.locator("summary").click()
    await expect(tool).to_contain_text("<b>3 hits</b>")
    assert shown_run(page) == id


async def test_a_resume_shows_the_stopped_call_after_the_earlier_work(page, http):
    await open_run(page, http, await start(http, "searcher", gate := unique()))
    await expect(page.locator(".tool .badge")).to_have_text("running")
    await button(page, "Stop").click()
    await button(page, "Resume").click()
    await has_status(page, "completed")
    await expect(page.locator(".timeline .text")).to_have_text(["Looking.", f"Heard: {gate}"])
    await expect(page.locator(".tool .badge")).to_have_text(["stopped"])
    await page.locator(".tool summary").click()
    await expect(page.locator(".tool")).to_contain_text(gate)


async def test_a_step_has_its_cost_and_input_and_can_be_forked_and_exported(page, env):
    async with env.worker((app := App()).plugin()) as belay, serving(belay) as http:
        run = await belay.start("direct", "Pay Ann.", limits=Limits(steps=1))
        await open_run(page, http, run.id)
        await expect(page.locator(".ending")).to_contain_text("its limit of 1 step.")
        await expect(page.get_by_alt_text("receipt.png")).to_have_js_property("naturalWidth", 1)
        async with page.expect_download() as saving:
            await button(page, "Export").click()
        exported = json.loads((await (await saving.value).path()).read_text())
        assert exported["events"] == await watched(http, run.id) and len(exported["messages"]) == 3

        await button(page, "Resume").click()
        await page.get_by_label("Steps").fill("7")
        await button(page.get_by_role("dialog"), "Resume").click()
        await has_status(page, "completed")
        assert (await http.get(f"/runs/{shown_run(page)}/origin")).json()["limits"]["steps"] == 7

        await open_run(page, http, run.id)
        await has_status(page, "stopped")
        step = page.locator(".reply")
        await expect(step).to_contain_text("15 tokens")
        await step.get_by_text("Step 1").click()
        await step.get_by_text("The messages that the model was sent").click()
        await expect(step).to_contain_text("Pay Ann.")
        await button(step, "Fork after this step…").click()
        await button(page, "Fork").dblclick()
        await expect(page.locator(".facts")).to_contain_text(f"Forked from{run.id}")
        await has_status(page, "completed")
    assert app.paid == [1250]


async def test_sub_agents_retries_pipelines_and_unknown_runs(page, http):
    await open_run(page, http, await start(http, "boss"))
    await expect(page.locator(".child")).to_contain_text("A draft.")
    await expect(page.locator(".child .badge")).to_have_text("completed")

    await open_run(page, http, await start(http, "stumbler", gate := unique()))
    await expect(page.locator(".timeline")).to_contain_text("First try.")
    gates[gate].open()
    await expect(page.locator(".timeline .text")).to_have_text(["Second try."])
    await expect(page.locator(".retry")).to_contain_text("Reset.")

    await open_run(page, http, await start(http, "Shout", "wait"))
    await expect(page.locator(".prompt")).to_have_text("wait")
    await expect(page.locator("main button")).to_have_text(["Export", "Stop"])
    await button(page, "Stop").click()
    await expect(page.locator("main button")).to_have_text(["Export", "Resume"])

    await open_run(page, http, "nobody")
    await expect(page.get_by_role("alert")).to_contain_text("No run with the id 'nobody'")


async def test_markdown_is_rendered_and_can_run_or_fetch_nothing(page, http):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    hostile = [
        "<img src=x onerror=alert(1)><script>alert(2)</script>",
        f"![remote](http://127.0.0.1:1/pixel.png) ![own]({http.base_url}pixel)",
        "[script](javascript:alert(3)) [own](runs/a/events?on_disconnect=stop)",
        "![svg](data:image/svg+xml;base64,PHN2Zy8+)",
    ]
    fine = ["# Plan", "**Bold**", "```py\nif a < b: pass\n```", "|a|b|\n|-|-|\n|1|2|"]
    fine.append(f"![dot](data:image/png;base64,{base64.b64encode(DOT).decode()})")
    await open_run(
        page, http, await start(http, "echo", "\n\n".join(fine + hostile), id=unique("<i>a/b</i>"))
    )
    answer = page.locator(".ending .text")
    await expect(answer.locator("h3, strong, pre code, td")).to_have_text(
        ["Plan", "Bold", "if a < b: pass", "1", "2"]
    )
    await expect(answer).to_contain_text(hostile[0])
    await expect(answer.locator("img")).to_have_js_property("naturalWidth", 1)
    await expect(answer.locator("a[href]")).to_have_text(["Image: remote"])
    assert await page.locator("main :is(script, i)").count() == 0
    assert not [url for url in requests if "pixel" in url or url.endswith("/x")]
    await page.get_by_label("Follow up").fill("more")
    await page.keyboard.press("Enter")
    await expect(page.locator(".ending")).to_contain_text("| more")


async def test_it_recovers_from_a_failed_request_and_a_restart_of_the_gateway(page, belay):
    async with serving(belay) as http:
        await page.route("**/origin", lambda route: route.fulfill(status=503), times=1)
        await open_run(page, http, await start(http, "held", gate := unique()))
        await expect(page.locator(".prompt")).to_have_text(gate)
        await expect(page.get_by_role("alert")).to_have_count(0)
        await expect(page.locator(".timeline .text")).to_have_text("Before the gate.")
    await expect(page.locator(".notice")).to_contain_text("Reconnecting")
    gates[gate].open()
    async with serving(belay, port=http.base_url.port):
        await has_status(page, "completed")
        await expect(page.locator(".timeline .text")).to_have_text(["Before the gate. After it."])
        await expect(page.locator(".notice")).to_be_hidden()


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
    await expect(page.locator(".timeline .text")).to_have_text(["Card ****"])


async def test_a_value_that_a_move_dropped_is_named(page, env):
    class Account:
        token = None

        @tool
        def renew(self) -> str:
            """Renew the token."""
            self.token = SecretStr("new")
            return "Renewed."

    def agent():
        return Agent(model=ScriptedModel(ToolUse("renew"), "Done."), tools=[Account().renew])

    async with env.worker({"a": agent}, move_after_every_step=True) as belay:
        result = await (await belay.start("a", "go")).result()
    assert "Account.token" in list(formatting.ending(result))[-1]
    async with serving(belay) as http:
        await open_run(page, http, result.id)
        await expect(page.locator(".ending")).to_contain_text("Account.token")
