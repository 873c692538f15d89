"""The list of runs, bulk actions, and conversations."""

from datetime import UTC, datetime

from playwright.async_api import expect

from tests.console.app import App
from tests.console.support import button, go, listed, lose_one_reply, open_run
from tests.conversations.support import say
from tests.gateway.support import serving
from tests.support import next_event, unique


async def test_filters_are_kept_in_the_address(page, env):
    async def shows(*ids):
        await expect(page.locator(".runs .id")).to_contain_text(list(ids))
        await expect(page.locator(".runs .id")).to_have_count(len(ids))

    async with env.worker(App().plugin()) as belay, serving(belay) as http:
        old, new, owned = (unique(it) for it in ("Old", "new", "owned"))
        await say(belay, "Pay.", "c", "direct", id=old)
        between = datetime.now(UTC)
        await next_event(await belay.start("payer", "Pay.", id=new), "waiting")
        await say(belay.as_owner("ann"), "Pay.", None, "direct", id=owned)
        await page.goto(str(http.base_url))
        await shows(new, owned, old)
        for label, text, ids in [
            ("Id", "old-", [old]),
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


async def test_bulk_stop_and_resume_give_the_count_and_resume_no_run_twice(page, env):
    async with env.worker(App().plugin()) as belay, serving(belay) as http:
        runs = [await belay.start(it, "Pay.") for it in ("payer", "payer", "payer", "team")]
        await listed(belay, 4, status="waiting")
        await go(page, http, "runs?agent=payer")
        await button(page, "Stop all…").click()
        await button(page, "Stop 3 runs").dblclick()
        await expect(page.get_by_role("dialog")).to_contain_text("Done for 3 of 3 runs.")
        await page.keyboard.press("Escape")
        await listed(belay, 3, status="stopped")
        await runs[0].resume()
        await listed(belay, 1, resumes=runs[0].id)
        await lose_one_reply(page, "**/resume")
        await button(page, "Resume all…").click()
        await button(page, "Resume 2 runs").click()
        await expect(page.get_by_role("dialog")).to_contain_text("Done for 2 of 2 runs.")
        assert len(await listed(belay, 4, status="waiting")) == 4
        assert (await runs[3].progress()).status == "waiting"


async def test_a_conversation_is_read_continued_edited_regenerated_and_deleted(page, http, belay):
    name, answers = unique("a/b"), page.locator(".answer")
    first = await say(belay, "1", name, "echo")
    for number in "234567":
        await say(belay, number, name, "echo")
    await page.route("**/turns?page_size=1000", lambda route: route.abort(), times=1)
    await open_run(page, http, first.id)
    await page.get_by_role("link", name="Continue in the conversation").click()
    await expect(page.locator(".prompt")).to_have_text(list("1234567"))
    await page.get_by_label("Message").fill("8")
    await page.reload()
    await lose_one_reply(page, "**/runs")
    await page.get_by_label("Message").press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("The gateway did not answer.")
    await page.keyboard.press("Enter")
    await expect(answers.last).to_have_text("1 | 2 | 3 | 4 | 5 | 6 | 7 | 8")
    await expect(page.get_by_label("Message")).to_have_value("")
    await expect(page.get_by_label("Message")).to_be_focused()
    await expect(answers).to_have_count(8)

    await button(page, "Edit…").nth(1).click()
    await expect(page.get_by_role("dialog")).to_contain_text("replaces 7 turns")
    await page.get_by_label("New message").fill("two")
    await button(page, "Edit").dblclick()
    await expect(answers).to_have_text(["1", "1 | two"])
    await button(page, "Regenerate…").first.click()
    await button(page, "Regenerate").click()
    await expect(answers).to_have_text(["1"])

    await page.get_by_role("link", name="Conversations").click()
    await page.get_by_role("link", name=name).click()
    await button(page, "Delete…").click()
    await button(page, "Delete").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Conversations")
    assert (await http.get(f"/conversations/{name.replace('/', '%2F')}")).status_code == 404
