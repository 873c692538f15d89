from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from strands import Agent, tool

from tests.providers.dialects import DIALECTS
from tests.providers.server import MockServer


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_BEARER_TOKEN_BEDROCK", "GEMINI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
async def start(env):
    """Starts a run whose model is a provider's real class, on a mock that gives `replies`."""
    async with AsyncExitStack() as stack:

        async def start(provider, *replies, model=None, agent=None):
            dialect, sums = DIALECTS[provider], []
            server = await stack.enter_async_context(MockServer(dialect, *replies))

            @tool
            def add(a: int, b: int) -> int:
                """Add two numbers."""
                sums.append(a + b)
                return a + b

            shared = dialect.model(server.url, **(model or {}))
            agents = {"a": lambda: Agent(model=shared, tools=[add], **(agent or {}))}
            belay = await stack.enter_async_context(env.worker(agents))
            run = await belay.start("a", "1+2?")
            stack.push_async_callback(run.stop)
            return SimpleNamespace(server=server, belay=belay, run=run, sums=sums)

        yield start
