"""The inbox, and all that waits for a person."""

import itertools
from datetime import timedelta

import pytest
from playwright.async_api import expect
from strands import Agent, tool
from strands.vended_interventions.hitl import HumanInTheLoop

from strands_belay import AgentSpec, BelayPlugin, Limits, once
from strands_belay.cli.render import formatting
from strands_belay.testing import Gate, ScriptedModel, ToolUse
from tests.chat.test_answers import asking
from tests.console.app import App
from tests.console.support import button, double_click, go, has_status, listed, open_run, shown_run
from tests.gateway.support import serving
from tests.support import next_event, unique


@pytest.mark.parametrize(
    ("choice", "told", "call"),
    [
        ("Approve", "Approved by the operator", "success"),
        ("Deny", "Denied by the operator", "not run"),
        ("Stop", "Not answered", "not run"),
    ],
)
async def test_a_question_and_its_call_stay_on_the_timeline(page, env, choice, told, call):
    async with env.worker((app := App()).plugin()) as belay, serving(belay) as http:
        await open_run(page, http, (await belay.start("payer", "Pay.")).id)
        await has_status(page, "waiting")
        await page.reload()
        for words in ("Allow the call of pay?", '"cents": 1250', "Time to answer"):
            await expect(page.locator(".question")).to_contain_text(words)
        assert "strands:" not in await page.locator("main").inner_text()
        await button(page, choice).click()
        await expect(page.locator(".question .outcome")).to_contain_text(told)
        await expect(page.locator(".question button")).to_have_count(0)
        await expect(page.locator(".asked")).to_contain_text(told)
        await expect(page.locator(".tool .badge")).to_have_text(call)
    assert app.paid == [1250] * (choice == "Approve")


@pytest.mark.parametrize("agent", ["team", "billing"])
async def test_a_child_that_asks_is_shown_as_waiting_and_answered_there(page, env, agent):
    async with env.worker(App().plugin()) as belay, serving(belay) as http:
        await open_run(page, http, id := (await belay.start(agent, "Pay.")).id)
        await expect(page.locator(".child > summary .badge")).to_have_text("waiting")
        await has_status(page, "waiting")
        await button(page, "Approve").click()
        await has_status(page, "completed")
        if agent == "billing":
            await page.locator(".child > summary").click()
            await expect(page.locator(".child .tool")).to_contain_text("pay")
            await page.locator(".child a").click()
            await page.locator(".facts").get_by_role("link", name=id, exact=True).click()
            assert shown_run(page) == id


async def test_the_inbox_has_approvals_unknown_outcomes_and_budgets(page, env):
    app, queue = App(), unique()
    async with env.worker(app.plugin(), task_queue=queue) as belay:
        settled, unknown = [await belay.start(it, "Pay.") for it in ("settler", "wirer")]
        await app.gate.entered(2)
    async with env.worker(app.plugin(), task_queue=queue) as belay, serving(belay) as http:
        pipeline = await belay.as_owner("ann").start("billing", "Pay.")
        short = await belay.start("direct", "Pay.", limits=Limits(steps=1, on_limit="ask"))
        await go(page, http, "inbox")
        await expect(page.locator("nav .badge")).to_have_text("3")
        await expect(page.locator(".question", has_text="Allow the call")).to_contain_text(
            "for ann"
        )
        await button(page, "Approve").click()
        await button(page, "Raise the budget").click()
        card = page.locator(".question", has_text="take effect?")
        await expect(card).to_contain_text('"cents": 1250')
        await card.get_by_label("It took effect").fill("Receipt 7.")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        texts = [(await run.result()).text for run in (pipeline, short, settled)]
        assert texts == ["Got: Paid.", "Got: Paid.", "Got: Receipt 7."]

        await listed(belay, 4, status="completed")
        await page.get_by_role("link", name="All runs that need attention").click()
        await expect(page.locator(".runs li")).to_contain_text(["unknown outcome"])
        await page.get_by_role("link", name=unknown.id).click()
        await expect(page.locator(".ending")).to_contain_text("Nobody knows")
        await expect(page.locator(".ending")).to_contain_text('"cents": 1250')


@pytest.mark.parametrize(
    ("choice", "paid"), [("It is: use the recorded result", [0]), ("It is not: run it", [0, 1])]
)
async def test_a_changed_course_shows_what_differs_and_takes_an_answer(page, env, choice, paid):
    gate, tickets, payments = Gate(), itertools.count(), []

    @once
    def pay(ticket):
        payments.append(ticket)

    def program(prompt):
        pay(next(tickets))
        gate.block()
        return "Done."

    plugin = BelayPlugin(programs={"shop": program})
    async with env.worker(plugin) as belay, serving(belay) as http:
        run = await belay.start("shop", "go")
        await gate.entered()
        await run.stop()
        await run.result()
        gate.open()
        resumed = await run.resume()
        [question] = (await next_event(resumed, "waiting")).interrupts
        message = question.reason["message"]
        assert formatting.question(question).endswith(
            f"{message} Answer use_recorded, run_again or stop."
        )
        await go(page, http, f"runs/{resumed.id}")
        await expect(page.locator(".question")).to_contain_text(message)
        await button(page, choice).click()
        await has_status(page, "completed")
    assert payments == paid


async def test_cards_keep_their_places_and_say_what_became_of_them(page, env):
    paid, cards = [], page.locator(".question")

    @tool
    def pay(account: int, to: str) -> str:
        """Pay."""
        paid.append(account)
        return "Paid."

    def payer():
        model = ScriptedModel(ToolUse("pay", account=1234567890123456789, to="Hörnli"), "Done.")
        return Agent(model=model, tools=[pay], interventions=[HumanInTheLoop()])

    async def places():
        return await cards.evaluate_all("all => all.map((it) => it.offsetTop)")

    brief = AgentSpec(payer, answer_timeout=timedelta(seconds=0.2), default_answer="no")
    async with env.worker({"payer": payer, "brief": brief}) as belay, serving(belay) as http:
        runs = [await belay.start("payer", "Pay.") for _ in range(3)]
        await listed(belay, 3, status="waiting")
        await go(page, http, "inbox")
        await expect(button(page, "Approve")).to_have_count(3)
        before, text = await places(), await cards.first.inner_text()
        assert "1234567890123456789" in text and "Hörnli" in text and "u00f6" not in text
        ids = await cards.locator(".id").all_inner_texts()
        _, second, third = (belay.get(id) for id in ids)
        [asked] = (await third.progress()).interrupts
        assert '1234567890123456789, "to": "Hörnli"' in formatting.question(asked)

        await double_click(page, button(cards.first, "Approve"))
        await expect(cards.first.locator(".outcome")).to_have_text("Approved by the operator")
        await expect(cards.first.locator(".controls")).to_be_focused()

        async def answer_elsewhere_first(route):
            await second.respond({"q1": "no"})
            await route.continue_()

        await page.route("**/respond", answer_elsewhere_first)
        await button(cards.nth(1), "Approve").click()
        await expect(cards.nth(1).locator(".outcome")).to_contain_text("Denied")
        await expect(cards.nth(1).get_by_role("alert")).to_contain_text("was not taken")
        assert await places() == before
        assert (await third.progress()).status == "waiting"
        await third.stop()
        await expect(cards.nth(2).locator(".outcome")).to_contain_text("Not answered")
        for run in runs:
            await run.result()

        await open_run(page, http, (await belay.start("brief", "Pay.")).id)
        await expect(page.locator(".asked")).to_contain_text("Nobody answered in time")
    assert paid == [1234567890123456789]


async def test_deny_and_a_typed_no_are_denials_to_a_hook_that_tests_for_truth(page, env):
    seen = []
    async with env.worker({"a": lambda: asking(3, seen)}) as belay, serving(belay) as http:
        await open_run(page, http, (await belay.start("a", "Pay.")).id)
        await button(page, "Deny").click()
        for number, text in enumerate(["No", "not today"], 1):
            card = page.locator(".question").nth(number)
            await card.get_by_text("Give another answer").click()
            await card.get_by_label("Answer").fill(text)
            await card.get_by_label("Answer").press("Enter")
        await has_status(page, "completed")
    assert [(it, bool(it)) for it in seen[0]] == [("no", False), ("No", False), ("not today", True)]
