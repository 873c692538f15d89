"""The errors that providers' real clients raise are sorted into retry and fail."""

import pytest
from strands import ModelRetryStrategy

from strands_belay.devserver.process import free_port
from strands_belay.engine.attempt import failures
from tests.providers.dialects import CLIENTS, COMPLAINT, DIALECTS
from tests.providers.server import MockServer, Reply
from tests.support import all_events, assert_valid, watched_text

ADDING, ANSWER = Reply(("Adding. ",), calls=("add",)), Reply(("It is 3.",))


def refusal(status, code):
    return Reply(status=status, code=code)


def midway(then, code=""):
    return Reply(("Half a ",), then=then, code=code)


def cases(table):
    return pytest.mark.parametrize(
        ("provider", "reply"),
        [
            pytest.param(
                provider, reply, id=f"{provider}-{reply.status}-{reply.code or reply.then}"
            )
            for provider, replies in table.items()
            for reply in replies
        ],
    )


TRANSIENT = {
    "openai": [
        refusal(429, "rate_limit_exceeded"),
        refusal(500, "server_error"),
        refusal(503, "slow_down"),
        midway("error", "server_error"),
        # Routers and other compatible servers put an HTTP status in the error's code.
        midway("error", 502),
        midway("drop"),
        midway("reset"),
    ],
    "responses": [
        refusal(500, "server_error"),
        midway("error", "server_error"),
        midway("error", "rate_limit_exceeded"),
        midway("error", "vector_store_timeout"),
        midway("drop"),
    ],
    "gemini": [
        refusal(429, "RESOURCE_EXHAUSTED"),
        refusal(500, "INTERNAL"),
        refusal(504, "DEADLINE_EXCEEDED"),
        midway("error", "INTERNAL"),
        midway("error", "DEADLINE_EXCEEDED"),
        midway("drop"),
        midway("reset"),
    ],
    "gemini_httpx": [refusal(500, "INTERNAL"), midway("error", "INTERNAL"), midway("drop")],
    "anthropic": [
        refusal(429, "rate_limit_error"),
        refusal(500, "api_error"),
        refusal(503, "unavailable"),
        refusal(529, "overloaded_error"),
        midway("error", "overloaded_error"),
        midway("error", "api_error"),
        midway("error", "timeout_error"),
        midway("drop"),
        midway("reset"),
    ],
    "bedrock": [
        refusal(408, "ModelTimeoutException"),
        refusal(424, "ModelErrorException"),
        refusal(424, "ModelStreamErrorException"),
        refusal(429, "ThrottlingException"),
        refusal(429, "ModelNotReadyException"),
        refusal(500, "InternalServerException"),
        refusal(503, "ServiceUnavailableException"),
        midway("error", "throttlingException"),
        midway("error", "modelStreamErrorException"),
        midway("drop"),
        midway("reset"),
    ],
}
PERMANENT = {
    "openai": [
        refusal(400, "invalid_request_error"),
        refusal(401, "invalid_api_key"),
        refusal(403, "unsupported_country_region_territory"),
        refusal(404, "model_not_found"),
        refusal(429, "insufficient_quota"),
        # Proxies put this type on errors of any status.
        refusal(401, "api_error"),
        refusal(424, "failed_dependency"),
    ],
    "responses": [
        refusal(429, "insufficient_quota"),
        midway("error", "insufficient_quota"),
        midway("error", "invalid_prompt"),
    ],
    "gemini": [
        refusal(400, "INVALID_ARGUMENT"),
        refusal(403, "PERMISSION_DENIED"),
        refusal(404, "NOT_FOUND"),
        midway("error", "INVALID_ARGUMENT"),
    ],
    "anthropic": [
        refusal(400, "invalid_request_error"),
        refusal(401, "authentication_error"),
        refusal(402, "billing_error"),
        refusal(403, "permission_error"),
        refusal(404, "not_found_error"),
        midway("error", "invalid_request_error"),
    ],
    "bedrock": [
        refusal(400, "ValidationException"),
        refusal(400, "ServiceQuotaExceededException"),
        refusal(401, "UnrecognizedClientException"),
        refusal(403, "AccessDeniedException"),
        refusal(404, "ResourceNotFoundException"),
        midway("error", "validationException"),
    ],
}


async def check_carried_on(it):
    result, events = await it.run.result(), await all_events(it.run)
    assert (result.status, result.text, result.steps) == ("completed", "It is 3.", 2), result.error
    assert watched_text(events) == "Adding. \n\nIt is 3."
    assert it.sums == [3]
    assert it.server.exchanges[-1].body == it.server.exchanges[1].body
    assert_valid(await it.run.messages())


class LeftToBelay(ModelRetryStrategy):
    def is_retryable(self, exception):
        return False


@cases(TRANSIENT)
async def test_an_error_that_may_pass_is_retried_from_the_last_step(start, provider, reply):
    it = await start(provider, ADDING, reply, ANSWER, agent={"retry_strategy": LeftToBelay()})
    await check_carried_on(it)
    assert (await it.run.progress()).attempt == 2


async def test_each_retry_waits_longer(start):
    busy = refusal(503, "slow_down")
    it = await start("openai", ADDING, busy, busy, ANSWER)
    await check_carried_on(it)
    _, first, second, third = (exchange.time for exchange in it.server.exchanges)
    assert second - first >= 1 and third - second >= 2


async def test_throttling_that_strands_retries_by_itself_costs_no_attempt(start):
    agent = {"retry_strategy": ModelRetryStrategy(initial_delay=0.01)}
    it = await start("anthropic", ADDING, midway("error", "overloaded_error"), ANSWER, agent=agent)
    await check_carried_on(it)
    assert (await it.run.progress()).attempt == 1


@cases(PERMANENT)
async def test_an_error_that_cannot_pass_fails_at_once_with_the_cause(start, provider, reply):
    it = await start(provider, ADDING, reply, ANSWER)
    result = await it.run.result()
    assert (result.status, result.steps, len(it.server.exchanges)) == ("failed", 1, 2)
    assert COMPLAINT in result.error and reply.code in result.error
    assert_valid(await it.run.messages())


@pytest.mark.parametrize(
    ("provider", "cause"),
    [("openai", "api_key"), ("anthropic", "authentication"), ("bedrock", "credentials")],
)
async def test_missing_credentials_fail_at_once_with_the_cause(start, provider, cause):
    it = await start(provider, ANSWER, model={"key": None})
    result = await it.run.result()
    assert (result.status, it.server.exchanges) == ("failed", [])
    assert cause in result.error and (await it.run.progress()).attempt == 1


async def failure_of(model):
    with pytest.raises(Exception) as raised:
        async for _ in model.stream([{"role": "user", "content": [{"text": "Hi."}]}]):
            pass
    return failures.describe(raised.value)


@pytest.mark.parametrize("provider", CLIENTS)
async def test_a_refused_connection_may_pass(provider):
    model = DIALECTS[provider].model(f"http://127.0.0.1:{free_port()}")
    assert (await failure_of(model)).retryable


@pytest.mark.parametrize("provider", CLIENTS)
@pytest.mark.parametrize("then", ["mute", "stall"])
async def test_a_read_timeout_may_pass(provider, then):
    async with MockServer(DIALECTS[provider], midway(then)) as server:
        model = DIALECTS[provider].model(server.url, timeout=0.3)
        assert (await failure_of(model)).retryable
