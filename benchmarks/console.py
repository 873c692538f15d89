"""The console in headless Chromium, on a long run and over many runs."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.gateway import served
from benchmarks.measures import Arena, Row, Rows, timed, twenty_at_a_time
from benchmarks.work import Job

_LONGEST_TASK = """() => {
    window.longest = 0;
    const times = (list) => list.getEntries().map((it) => it.duration);
    const note = (list) => (longest = Math.max(longest, ...times(list)));
    new PerformanceObserver(note).observe({ type: "longtask" });
}"""


@asynccontextmanager
async def _page(arena: Arena) -> AsyncIterator[tuple[Any, str]]:
    from playwright.async_api import async_playwright

    async with served(arena) as (http, _), async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        page.set_default_timeout(300_000)
        yield page, f"{http.base_url}#/"


async def _until_shown(page: Any, address: str, selector: str) -> float:
    await page.goto("about:blank")

    async def load() -> None:
        await page.goto(address)
        await page.evaluate(_LONGEST_TASK)
        await page.locator(selector).first.wait_for()

    return await timed(load())


async def console(arena: Arena) -> Rows:
    async with _page(arena) as (page, base):
        await arena.ours.run(job := Job(steps=5000, size=100), agent="bounded")
        address = f"{base}runs/{job.id}"
        seconds = [await _until_shown(page, address, ".ending") for _ in range(arena.rounds)]
        yield Row("A run of 5,000 steps, until its status and answer show", "s", {"Belay": seconds})
        whole = await _until_shown(page, address, "text=Step 5000")
        yield Row("Until its whole timeline is read", "s", {"Belay": [whole]})
        yield Row(
            "The page's longest task meanwhile", "ms", {"Belay": [await page.evaluate("longest")]}
        )

        run = await arena.ours.belay.start("bounded", Job(words=1500, pause=0.01).prompt)
        await _until_shown(page, f"{base}runs/{run.id}", ".ending")
        yield Row(
            "Its longest task while text streams", "ms", {"Belay": [await page.evaluate("longest")]}
        )

        # A row of the list needs no worker, and the runs are made sooner without one.
        await arena.ours.__aexit__()
        await twenty_at_a_time(
            arena.ours.belay.start("plain", "{}", id=f"row-{n}") for n in range(5000)
        )
        await asyncio.sleep(5)
        for what, place in [
            ("its first rows show", "runs"),
            ("a search finds the oldest", "runs?search=row-0"),
        ]:
            seconds = [
                await _until_shown(page, base + place, ".runs li") for _ in range(arena.rounds)
            ]
            yield Row(f"A list of 5,000 runs, until {what}", "s", {"Belay": seconds})


MEASURES = {"console": console}
