"""A 429 is seen even when a provider's client retries it and tells Strands nothing."""

import pytest
from strands import Agent

from strands_belay.engine.internals.http_statuses import on_429, watch_http_clients
from tests.providers.dialects import DIALECTS
from tests.providers.server import MockServer, Reply


def retrying_once(provider, url):
    model = DIALECTS[provider].model(url, **({"attempts": 2} if provider == "bedrock" else {}))
    if provider == "openai":
        model.client_args["max_retries"] = 1
    elif provider == "anthropic":
        model.client.max_retries = 1
    return model


@pytest.mark.parametrize("provider", ["openai", "anthropic", "bedrock"])
async def test_a_429_that_the_client_retries_is_reported(provider):
    seen, replies = [], (Reply(status=429, code="ThrottlingException"), Reply(("Hi.",)))
    async with MockServer(DIALECTS[provider], *replies) as server:
        model = retrying_once(provider, server.url)
        watch_http_clients()
        token = on_429.set(lambda: seen.append(len(server.exchanges)))
        result = await Agent(model=model, retry_strategy=None).invoke_async("go")
        on_429.reset(token)
    assert (str(result).strip(), seen) == ("Hi.", [1])
