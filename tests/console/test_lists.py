"""The list of runs, bulk actions, and conversations."""

import asyncio
from datetime import UTC, datetime

from playwright.async_api import expect
from strands import Agent

from strands_belay import AgentSpec, BelayPlugin, OwnerLimits
from strands_belay.contract import owners
from strands_belay.contract.journal.messages import text_message
from strands_belay.testing import ScriptedModel
from tests.console.app import App
from tests.console.support import button, double_click, go, listed, lose_one_reply, open_run
from tests.conversations.support import say
from tests.gateway.support import serving
from tests.pauses.support import PRICES
from tests.support import next_event, scripted, unique


async def test_filters_are_kept_in_the_address(page, env):
    async def shows(*ids):
        await expect(page.locator(".runs .id")).to_contain_text(list(ids))
        await expect(page.locator(".runs .id")).to_have_count(len(ids))

    async with env.worker(App().plugin()) as belay, serving(belay) as http:
        old, new, owned = (unique(it) for it in ("Old", "new", "owned"))
        await say(belay, "Pay.", "c", "direct", id=old, labels={"order": "7"})
        between = datetime.now(UTC)
        await next_event(await belay.start("payer", "Pay.", id=new), "waiting")
        await say(belay.as_owner("ann"), "Pay.", None, "direct", id=owned)
        await page.goto(str(http.base_url))
        await shows(new, owned, old)
        for label, text, ids in [
            ("Id", " old- ", [old]),
            ("Label", "order=7", [old]),
            ("Agent", "payer", [new]),
            ("Conversation", "c", [old]),
            ("Owner", "ann", [owned]),
        ]:
            await page.get_by_label(label, exact=True).press_sequentially(text)
            await shows(*ids)
            await page.reload()
            await expect(page.get_by_label(label, exact=True)).to_have_value(text)
            await shows(*ids)
            await page.get_by_label(label, exact=True).fill("")
        await page.get_by_label("Status").select_option("completed")
        await shows(owned, old)
        await go(page, http, f"runs?started_before={between:%Y-%m-%dT%H:%M:%S.%fZ}")
        await shows(old)
        await go(page, http, "runs")
        await page.get_by_label("Started after").fill("2100-01-01T00:00")
        await expect(page.get_by_text("No run matches.")).to_be_visible()
        await page.get_by_label("Started after").press("Backspace")
        await expect(page.get_by_role("alert")).to_have_text("Incomplete, so not applied")
        await button(page, "Stop all…").click()
        await expect(page.get_by_label("Started after")).to_be_focused()
        await expect(page.get_by_role("dialog")).to_have_count(0)


async def test_bulk_stop_and_resume_give_the_count_and_resume_no_run_twice(page, env):
    async with env.worker(App().plugin()) as belay, serving(belay) as http:
        runs = [await belay.start(it, "Pay.") for it in ("payer", "payer", "payer", "team")]
        await listed(belay, 4, status="waiting")
        await go(page, http, "runs?agent=payer")
        await button(page, "Stop all…").click()
        await expect(page.get_by_role("dialog")).to_contain_text("Filters: agent is payer.")
        await double_click(page, button(page, "Stop 3 runs"))
        await expect(page.get_by_role("dialog")).to_contain_text("Stopped 3 of 3 runs.")
        await page.keyboard.press("Escape")
        await listed(belay, 3, status="stopped")
        await runs[0].resume()
        await listed(belay, 1, resumes=runs[0].id)
        await lose_one_reply(page, "**/resume")
        await button(page, "Resume all…").click()
        await button(page, "Resume 2 runs").click()
        await expect(page.get_by_role("dialog")).to_contain_text("Resumed 2 of 2 runs.")
        assert len(await listed(belay, 4, status="waiting")) == 4
        assert (await runs[3].progress()).status == "waiting"
        await page.keyboard.press("Escape")
        await expect(
            page.locator(".runs").get_by_role("link", name="resumed", exact=True)
        ).to_have_count(3)

        refusal = {"status": 403, "json": {"message": "Not yours."}}
        await page.route("**/stop", lambda route: route.fulfill(**refusal))
        await button(page, "Stop all…").click()
        await button(page, "Stop 3 runs").click()
        await page.keyboard.press("Escape")
        await expect(page.locator(".report li")).to_contain_text(["Not yours."] * 3)


async def test_a_conversation_is_read_continued_edited_regenerated_and_deleted(page, http, belay):
    name, answers = unique("a/b"), page.locator(".answer")
    first = await say(belay, "1", name, "echo")
    for number in "234567":
        await say(belay, number, name, "echo")
    await page.set_viewport_size({"width": 800, "height": 500})
    await page.route("**/turns?page_size=1000", lambda route: route.abort(), times=1)
    await open_run(page, http, first.id)
    await page.get_by_role("link", name="Continue in the conversation").click()
    await expect(page.locator(".prompt")).to_have_text(list("1234567"))
    await page.get_by_label("Message").fill("8")
    await page.reload()
    await lose_one_reply(page, "**/ui/turns")
    await page.get_by_label("Message").press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("The gateway did not answer.")
    await page.keyboard.press("Enter")
    await expect(answers.last).to_have_text("1 | 2 | 3 | 4 | 5 | 6 | 7 | 8")
    await expect(page.get_by_label("Message")).to_have_value("")
    await expect(page.get_by_label("Message")).to_be_focused()
    await expect(answers).to_have_count(8)
    await expect(answers.last).to_be_in_viewport()
    await expect(button(page, "Stop")).to_be_in_viewport()

    await button(page, "Edit…").nth(1).click()
    await expect(page.get_by_role("dialog")).to_contain_text("replaces 7 turns")
    await page.get_by_label("New message").fill("two")
    await double_click(page, button(page, "Edit"))
    await expect(answers).to_have_text(["1", "1 | two"])
    await button(page, "Regenerate…").first.click()
    await button(page, "Regenerate").click()
    await expect(answers).to_have_text(["1"])

    await page.get_by_role("link", name="Conversations").click()
    await page.get_by_label("Name, owner or agent").fill(name[3:])
    await expect(page.locator(".list li")).to_have_count(1)
    await page.get_by_role("link", name=name).click()
    await button(page, "Delete…").click()
    await button(page, "Delete").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Conversations")
    assert (await http.get(f"/conversations/{name.replace('/', '%2F')}")).status_code == 404


async def test_the_operator_continues_an_owners_conversation_as_each_turn_began(page, env):
    def speaker(name):
        return lambda run: Agent(model=ScriptedModel(f"{name} for {run.context['tenant']}"))

    async with env.worker({it: speaker(it) for it in "ab"}) as belay, serving(belay) as http:
        ann, answers = belay.as_owner("ann"), page.locator(".answer")
        await say(ann, "one", "trip", "a", context={"tenant": "x"})
        await say(ann, "two", "trip", "b", context={"tenant": "y"})
        await go(page, http, "conversations?search=ann")
        await page.get_by_role("link", name="trip", exact=True).click()
        await page.get_by_label("Message").fill("three")
        await page.keyboard.press("Enter")
        await expect(answers).to_have_text(["a for x", "b for y", "b for y"])
        await button(page, "Regenerate…").first.click()
        await button(page, "Regenerate").click()
        await expect(answers).to_have_text(["a for x"])
        assert [turn.prompt async for turn in ann.conversation("trip").turns()] == ["one"]

        await go(page, http, "runs?conversation=trip")
        await expect(page.locator(".runs li")).to_have_count(4)
        assert "belay-owner" not in await page.locator("main").inner_text()
        await page.get_by_label("Id", exact=True).fill(owners.prefix("ann")[12:24])
        await expect(page.get_by_text("No run matches.")).to_be_visible()

        past = [text_message("user", "Old."), text_message("assistant", "Yes.")]
        await belay.conversation("old").create(past)
        await go(page, http, "conversations/old")
        await expect(page.get_by_label("Message")).to_be_visible()
        await expect(page.locator("[name=agent] option")).to_have_text(["a", "b"])
        await belay.conversation("old").close()
        await page.reload()
        await expect(page.locator(".title .badge")).to_have_text("closed")
        await expect(page.get_by_label("Message")).to_have_count(0)


async def test_with_no_worker_a_message_stays_and_runs_once(page, env):
    app, queue = App(), unique()
    async with env.worker(app.plugin(), task_queue=queue) as belay:
        await say(belay, "Pay.", "c", "direct")
        await next_event(asking := await belay.start("payer", "Pay."), "waiting")
        await listed(belay, 1, status="waiting")
    async with serving(belay) as http:
        await asking.stop()
        await go(page, http, "conversations/c")
        await expect(page.locator(".call")).to_contain_text("pay")
        await page.get_by_label("Message").fill("Again.")
        await page.keyboard.press("Enter")
        for _ in range(2):
            await expect(page.locator(".prompt")).to_have_text(["Pay.", "Again."])
            await page.reload()
        await expect(page.locator(".outage")).to_contain_text("No worker")
        await go(page, http, "runs?agent=payer")
        await expect(page.locator(".runs .badge")).to_have_text(["stopping"])
        await go(page, http, "conversations/c")
        async with env.worker(app.plugin(), task_queue=queue):
            await expect(page.locator(".answer")).to_have_count(2)
            await expect(page.locator(".prompt")).to_have_text(["Pay.", "Again."])
            await expect(page.locator(".outage")).to_be_hidden()


async def test_a_reply_that_never_comes_does_not_hold_up_the_list(page, http, belay):
    await page.clock.install()
    held = asyncio.Queue()
    await page.route("**/runs?*search=*", lambda route: held.put_nowait(route), times=1)
    await go(page, http, f"runs?search={(id := unique())}")
    unanswered = await held.get()
    await say(belay, "Hi.", None, "echo", id=id)
    await page.clock.fast_forward(10_000)
    await expect(page.locator(".runs .id")).to_have_text([id])
    await unanswered.abort()


async def test_a_new_conversation_is_marked_while_it_waits_and_keeps_a_denied_call(page, env):
    async with env.worker(App().plugin()) as belay, serving(belay) as http:
        for number in range(12):
            await belay.conversation(f"idle-{number}").create()
        await page.set_viewport_size({"width": 800, "height": 400})
        await go(page, http, "conversations")
        await button(page, "New conversation").click()
        await page.locator("[name=agent]").select_option("payer")
        await page.get_by_label("Prompt").fill("Pay.")
        await button(page, "Start").click()
        await expect(button(page, "Deny")).to_be_in_viewport()
        await listed(belay, 1, status="waiting")
        await go(page, http, "conversations")
        await page.reload()
        await expect(page.locator(".list li")).to_have_count(13)
        await page.locator(".list a").last.click()
        await expect(button(page, "Delete…")).to_be_visible()
        await page.go_back()
        await expect(page.locator(".list a").last).to_be_in_viewport()
        await page.locator(".list li", has_text="needs an answer").get_by_role("link").click()
        await button(page, "Deny").click()
        await expect(page.locator(".call .badge")).to_have_text("error")
        await expect(page.locator(".outcome")).to_have_text("Denied by the operator")


async def test_the_operator_sees_what_each_run_cost_and_what_an_owner_has_spent(page, env):
    spec = AgentSpec(scripted("Done."), prices=PRICES)
    plugin = BelayPlugin({"a": spec}, owner_limits=lambda owner: OwnerLimits(cost=5, per="month"))
    async with env.worker(plugin) as belay, serving(belay) as http:
        for owner in ("ann", "ann", "bob"):
            await (await belay.as_owner(owner).start("a", "go")).result()
        await go(page, http, "runs")
        await expect(page.locator(".runs li")).to_contain_text(["$0.20"] * 3)
        await expect(page.locator(".spending")).to_have_count(0)
        for owner, spent in [("ann", "$0.40"), ("bob", "$0.20")]:
            await go(page, http, f"runs?owner={owner}")
            told = f"{owner} · Spent {spent} of $5.00 this month"
            await expect(page.locator(".spending")).to_contain_text(told)
