"""Short ways to find things in the console, and to make its requests go wrong."""

import asyncio
from urllib.parse import quote, unquote

from playwright.async_api import expect

from tests.support import eventually


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def double_click(page, target):
    """As a hand does it: the pointer stays where it is, and the page may change in between."""
    await target.hover()
    await page.mouse.down()
    await page.mouse.up()
    await asyncio.sleep(0.25)
    await page.mouse.down()
    await page.mouse.up()


async def has_status(page, status):
    await expect(page.locator(".title [role=status]")).to_have_text(status)


async def go(page, http, place):
    await page.goto(f"{http.base_url}#/{place}")


async def open_run(page, http, id):
    await go(page, http, f"runs/{quote(id, safe='')}")


def shown_run(page):
    return unquote(page.url.rpartition("/")[2])


async def sign_in(page, token):
    await page.get_by_label("Token", exact=True).fill(token)
    await button(page, "Continue").click()


async def start_in_page(page, agent, prompt):
    await page.get_by_role("link", name="New run").click()
    await page.locator("[name=agent]").select_option(agent)
    await page.get_by_label("Prompt").fill(prompt)
    await button(page, "Start").click()


async def lose_one_reply(page, pattern):
    """The gateway acts on the next such request, and the page never hears of it."""

    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route(pattern, lose, times=1)


async def listed(belay, count, **filters):
    async def rows():
        found = [row async for row in belay.list(**filters)]
        return len(found) >= count and found

    return await eventually(rows)
