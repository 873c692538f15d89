"""assistant-ui and CopilotKit, from npm. They cut their lists, and send no marker of Belay's."""

import pytest

from tests.chat import app
from tests.chat.test_clients import assert_equal
from tests.support import said

pytestmark = pytest.mark.parametrize("open_page", ["assistant-ui", "copilotkit"], indirect=True)


async def test_send_edit_and_regenerate(belay, open_page):
    async def last_reply(command, **fields):
        return (await assert_equal(belay, open_page, await page.do(command, **fields)))[-1][1]

    page, runs = await open_page(), set()
    for text in ("one", "two", "three"):
        await page.do("send", text=text)
    assert await last_reply("edit", place=2, text="2") == "Heard one + 2"
    for reloads in (False, True, False):
        page = await open_page() if reloads else page
        assert await last_reply("regenerate") == "Heard one + 2"
        runs.add((await belay.conversation(open_page.chat).latest()).id)
    assert len(runs) == 3
    assert await last_reply("send", text="3") == "Heard one + 2 + 3"
    if page.protocol == "assistant-ui":
        # A tab that was opened while the chat was empty sends the very same request.
        await page.edit(place=0, text="1")
        assert "?history=whole" in (await page.settled())["problems"][0]
        page = await open_page(query="?history=whole")
    assert await last_reply("edit", place=0, text="1") == "Heard 1"


async def test_a_stale_tab_is_refused_and_drops_nothing(belay, open_page):
    first = await open_page()
    await first.do("send", text="one")
    await (await open_page()).do("send", text="two")
    await first.send(text="stale")
    assert "Reload the chat" in str((await first.settled())["problems"])
    assert said(await belay.conversation(open_page.chat).messages()) == ["one", "two"]


async def test_reload_in_mid_reply_and_stop(belay, open_page, tmp_path):
    first = await open_page()
    await first.send(text=f"hold {tmp_path}/go")
    await first.until(text="First half")
    await first.close()
    page = await open_page(waits=False)
    await page.until(text="First half")
    await page.stop()
    assert (await (await belay.conversation(open_page.chat).latest()).result()).status == "stopped"
    await page.done()
    told = await assert_equal(belay, open_page, await page.do("send", text="next"))
    assert [text for _, text in told[1:3]] == ["First half, ", "next"]


async def test_deny_and_then_approve_after_a_reload(belay, open_page):
    page, before = await open_page(), len(app.paid)
    for yes in (False, True):
        await page.do("send", text="pay")
        page = await open_page() if yes else page
        told = await assert_equal(belay, open_page, await page.do("approve", yes=yes))
        assert told[-1] == ("assistant", "Got Paid 5." if yes else "Got Refused.")
        assert len(app.paid) - before == yes
