"""Starting, watching, steering, stopping and resuming one run."""

import asyncio
import base64
import json
from datetime import datetime

from playwright.async_api import expect
from pydantic import SecretStr
from strands import Agent, tool
from strands.multiagent import GraphBuilder
from temporalio import workflow

from strands_belay import BelayPlugin, Limits, RateLimit
from strands_belay.cli.render import formatting
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from strands_belay.tools import background_tools
from strands_belay.workflows import Pipeline, run_agent
from tests.console.app import DOT, App
from tests.console.support import (
    button,
    double_click,
    go,
    has_status,
    listed,
    lose_one_reply,
    open_run,
    shown_run,
    start_in_page,
)
from tests.gateway.agents import gates
from tests.gateway.support import serving, settled, start, watched
from tests.support import said, scripted, unique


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
    places = [await button(page, it).bounding_box() for it in ("Stop", "Resume")]
    await double_click(page, button(page, "Stop"))
    await has_status(page, "stopped")
    assert [await button(page, it).bounding_box() for it in ("Stop", "Resume")] == places
    gates[gate].open()

    await expect(button(page, "Resume")).to_be_enabled()
    await lose_one_reply(page, "**/resume")
    # The tab stays out of date, so it still offers the resume whose reply it lost.
    await page.route("**/forks", lambda route: route.abort())
    await button(page, "Resume").click()
    await expect(page.get_by_role("alert")).to_have_text("The gateway did not answer.")
    await button(page, "Resume").press("Enter")
    await page.unroute("**/forks")
    await has_status(page, "completed")
    resumed = shown_run(page)
    await page.locator(".facts").get_by_role("link", name=id).click()
    await expect(page.locator(".facts")).to_contain_text(f"Resumed as{resumed}")
    await expect(button(page, "Resume")).to_be_disabled()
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
    await expect(button(page, "Resume")).to_be_disabled()
    await expect(button(page, "Fork…")).to_be_enabled()
    assert run.id not in [row.id async for row in belay.list(needs_attention=True)]


async def test_a_start_whose_reply_is_lost_makes_one_run(page, env):
    async with env.worker((app := App()).plugin()) as belay, serving(belay) as http:
        await page.goto(str(http.base_url))
        await start_in_page(page, "direct", "  ")
        await expect(page.get_by_role("alert")).to_contain_text("is empty")
        await page.get_by_text("Conversation and limits").click()
        await page.get_by_label("Steps").fill("9")
        await page.get_by_role("link", name="Inbox").click()
        await page.go_back()
        await lose_one_reply(page, "**/runs")
        await start_in_page(page, "direct", "Pay.")
        await expect(page.get_by_role("alert")).to_have_text("The gateway did not answer.")
        await page.reload()
        await expect(page.get_by_label("Prompt")).to_have_value("Pay.")
        await expect(page.locator("[name=agent]")).to_have_value("direct")
        await double_click(page, button(page, "Start"))
        await has_status(page, "completed")
        assert (await http.get(f"/runs/{shown_run(page)}/origin")).json()["limits"]["steps"] == 9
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
        run = await belay.start("direct", "Pay Ann.", limits=Limits(steps=1, tokens=500))
        await open_run(page, http, run.id)
        await expect(page.locator(".ending")).to_contain_text("its limit of 1 step.")
        await expect(page.get_by_alt_text("receipt.png")).to_have_js_property("naturalWidth", 1)
        async with page.expect_download() as saving:
            await button(page, "Export").click()
        exported = json.loads((await (await saving.value).path()).read_text())
        assert exported == (await http.get(f"/runs/{run.id}/export")).json()
        await expect(page.locator(".child")).to_have_count(0)

        await button(page, "Resume").click()
        await page.get_by_label("Steps").fill("7")
        await page.get_by_label("Tokens").fill("")
        await button(page.get_by_role("dialog"), "Resume").click()
        await has_status(page, "completed")
        limits = (await http.get(f"/runs/{shown_run(page)}/origin")).json()["limits"]
        assert (limits["steps"], limits["tokens"]) == (7, 500)

        await open_run(page, http, run.id)
        await has_status(page, "stopped")
        step = page.locator(".reply")
        await expect(step).to_contain_text("15 tokens")
        await step.get_by_text("Step 1").click()
        await step.get_by_text("What the model was told").click()
        await expect(step).to_contain_text("Pay Ann.")
        await expect(step).to_contain_text("Tools: pay, wire")
        await button(step, "Fork after this step…").click()
        await double_click(page, button(page, "Fork"))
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
    await expect(page.locator(".try")).to_contain_text("A try of the model")

    await open_run(page, http, await start(http, "Shout", "wait"))
    await expect(page.locator(".prompt")).to_have_text("wait")
    await expect(page.locator("main button")).to_have_text(["Stop", "Resume", "Export"])
    await button(page, "Stop").click()
    await expect(button(page, "Resume")).to_be_enabled()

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
    await expect(answer.locator("td").first).to_have_css("overflow-wrap", "normal")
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
    await expect(page.locator(".outage")).to_contain_text("The gateway is not answering")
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
    body = "".join(f"data: {json.dumps([0, event])}\n\n" for event in events)
    await page.route(
        lambda url: "/ui/watch" in url,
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


@workflow.defn(name="seven", sandboxed=False)
class Seven(Pipeline):
    @workflow.run
    async def run(self, prompt):
        failing = run_agent("broken", "go")
        await asyncio.gather(
            failing, *(run_agent("held", "go") for _ in range(7)), return_exceptions=True
        )


async def test_stop_works_with_every_child_of_a_pipeline_open(page, env):
    agents = {"held": scripted(["Held. ", Gate()]), "broken": scripted(ValueError("No key."))}
    async with env.worker(BelayPlugin(agents, pipelines=[Seven])) as belay, serving(belay) as http:
        await open_run(page, http, (await belay.start("seven", "go")).id)
        await expect(page.locator(".facts")).to_contain_text("7 at work, 1 ended")
        await expect(page.locator(".child", has_text="broken")).to_contain_text("No key.")
        for row in await page.locator(".child > summary", has_text="held").all():
            await row.click()
        await expect(page.locator(".child .text")).to_have_text(["Held."] * 7)
        await button(page, "Stop").click()
        await has_status(page, "stopped")


async def test_times_costs_and_waits_are_those_that_were_recorded(page, env):
    gate = Gate()
    plugin = BelayPlugin(
        {"a": scripted(lambda it: [gate, "Done."] if said(it) == ["slow"] else "Done.")},
        rate_limits={"scripted": RateLimit(concurrent=1)},
        version="v7",
    )
    async with env.worker(plugin) as belay, serving(belay) as http:
        await belay.start("a", "slow")
        await gate.entered()
        await open_run(page, http, id := (await belay.start("a", "quick")).id)
        await expect(page.locator(".pause")).to_contain_text("its turn at the model scripted")
        gate.open()
        await has_status(page, "completed")
        [span] = (await http.get(f"/runs/{id}/timeline")).json()["spans"]
        bar = "it => it.style.getPropertyValue('--end') - it.style.getPropertyValue('--start')"
        took = datetime.fromisoformat(span["ended_at"]) - datetime.fromisoformat(span["started_at"])
        assert (
            abs(await page.locator(".reply .bar").evaluate(bar) - took.total_seconds() * 1000) < 2
        )
        await go(page, http, "runs?version=v7")
        await expect(page.locator(".runs li")).to_contain_text(["v7", "v7"])
        dollars = "import('./console/words.js').then((it) => [0.124, 0.116, 3].map(it.dollars))"
        assert await page.evaluate(dollars) == ["$0.124", "$0.116", "$3.00"]


async def test_a_background_run_and_a_node_that_was_cut_short_show_as_they_are(page, env):
    late, held = Gate(), Gate()

    def starter():
        start = ToolUse("start_run", agent_name="late", prompt="go")
        return Agent(model=ScriptedModel(start, "Started."), tools=background_tools(["late"]))

    def team():
        graph = GraphBuilder()
        graph.add_node(scripted([held, "Never."])(), "bystander")
        graph.add_node(scripted([late, ValueError("No key.")])(), "culprit")
        return graph.build()

    agents = {"starter": starter, "late": scripted([late, "Done."]), "team": team}
    async with env.worker(agents) as belay, serving(belay) as http:
        graph = await belay.start("team", "go")
        await open_run(page, http, (await belay.start("starter", "go")).id)
        await has_status(page, "completed")
        await held.entered()
        late.open()
        await expect(page.locator(".child > summary .badge")).to_have_text("completed")
        await open_run(page, http, graph.id)
        await has_status(page, "failed")
        bystander = page.locator(".child > summary", has_text="bystander")
        await expect(bystander.locator(".badge")).to_have_text("unfinished")
        culprit = page.locator(".child > summary", has_text="culprit")
        await expect(culprit.locator(".badge")).to_have_text("failed")
