"""Who is signed in, what they may do, and what is left of them afterwards."""

import json
from dataclasses import replace

from playwright.async_api import expect

from strands_belay import BelayPlugin, OwnerLimits
from strands_belay.gateway import JwtVerifier
from tests.console.app import App
from tests.console.support import button, go, has_status, sign_in, start_in_page
from tests.gateway.support import serving
from tests.gateway.test_jwts import SECRET, token


async def test_nothing_of_a_caller_outlives_their_sign_in(page, env):
    verify, expired = JwtVerifier(secret=SECRET, audience="belay"), set()

    def identify(connection):
        """Swaps a token for one that is past its time, so that the test need not wait for that."""
        if connection.headers.get("authorization") in expired:
            header = f"Bearer {token(exp=1)}".encode()
            connection = type(connection)(
                connection.scope | {"headers": [(b"authorization", header)]}
            )
        return verify(connection)

    async def kept():
        return await page.evaluate("JSON.stringify({...sessionStorage})")

    app = App()
    agents = app.agents | {"strict": replace(app.agents["payer"], answered_by="operator")}
    plugin = BelayPlugin(agents, owner_limits=lambda owner: OwnerLimits(steps=50, per="month"))
    async with env.worker(plugin) as belay, serving(belay, identify=identify) as http:
        await page.goto(str(http.base_url))
        for claims, words in [({"exp": 1}, "expired"), ({"aud": "other"}, "Audience")]:
            await sign_in(page, token(**claims))
            await expect(page.get_by_role("alert")).to_contain_text(words)
        await sign_in(page, anns := token())
        await expect(page.locator(".caller")).to_contain_text("ann")

        await start_in_page(page, "team", "Pay.")
        await button(page, "Approve").click()
        await expect(page.locator(".outcome")).to_have_text("Approved by ann")
        await has_status(page, "completed")
        async with page.expect_download() as saving:
            await button(page, "Export").click()
        exported = json.loads((await (await saving.value).path()).read_text())
        assert exported["agents"]["clerk"][-1]["content"] == [{"text": "Got: Paid."}]
        await go(page, http, "runs")
        await expect(page.locator(".spending")).to_contain_text("2 steps of 50 steps this month")
        await start_in_page(page, "strict", "Pay.")
        await expect(page.locator(".question")).to_contain_text("It waits for the operator.")

        async def expire_first(route):
            expired.add(f"Bearer {anns}")
            await route.continue_()

        await page.route("**/runs", expire_first)
        await start_in_page(page, "direct", "Ann's secret.")
        await expect(page.get_by_role("alert")).to_contain_text("expired")
        assert "secret" not in await kept() and anns not in await kept()
        await sign_in(page, token(sub="bob"))
        await expect(page.get_by_text("No runs yet.")).to_be_visible()
        await page.get_by_role("link", name="New run").click()
        await expect(page.get_by_label("Prompt")).to_have_value("")
        await page.get_by_label("Prompt").fill("Bob's secret.")
        await button(page, "Sign out").click()
        await expect(page.get_by_label("Token", exact=True)).to_be_visible()
        assert "secret" not in await kept()
        assert [row async for row in belay.list(owner="bob")] == []
