"""The mocks refuse what they should, or the tests of conversations would prove nothing."""

import pytest
from strands import tool

from tests.providers.dialects import BAD_IMAGE, DIALECTS, PROVIDERS
from tests.providers.server import MockServer, Reply


@tool
def work() -> str:
    """Work."""


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


TEXT = {"text": "Hi."}
UNSIGNED = {"toolUse": {"toolUseId": "a", "name": "work", "input": {}}}
USE = {"toolUse": {**UNSIGNED["toolUse"], "reasoningSignature": "c2lnbmVk"}}
RESULT = {"toolResult": {"toolUseId": "a", "status": "success", "content": [TEXT]}}
IMAGE = {"image": {"format": "png", "source": {"bytes": BAD_IMAGE}}}
ASKED, CALLED = [user(TEXT)], [assistant(USE), user(RESULT)]
STRICT = ["anthropic", "bedrock", "llama", "gemini"]
# Each conversation is listed with the providers that refuse it.
CONVERSATIONS = [
    ([*ASKED, *CALLED], []),
    ([user(IMAGE)], PROVIDERS),
    ([*ASKED, assistant(USE), user(TEXT)], PROVIDERS),
    ([*ASKED, assistant(TEXT), user(RESULT)], PROVIDERS),
    ([*ASKED, assistant(USE), user(RESULT, RESULT)], ["openai", *STRICT]),
    ([*ASKED, assistant(USE), user(TEXT), user(RESULT)], ["openai", *STRICT]),
    ([*ASKED, *CALLED, *CALLED], ["anthropic", "bedrock", "llama"]),
    ([*ASKED, assistant({"text": " "}), *ASKED], STRICT),
    ([*ASKED, assistant(TEXT)], STRICT),
    ([*CALLED], ["bedrock", "llama", "gemini"]),
    ([*ASKED, *ASKED], ["llama"]),
    ([*ASKED, assistant(USE), user(RESULT, TEXT)], ["llama"]),
    ([*ASKED, assistant(UNSIGNED), user(RESULT)], ["gemini"]),
]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_mock_refuses_what_its_provider_does(provider):
    async with MockServer(DIALECTS[provider], Reply(("Yes.",))) as server:
        model = DIALECTS[provider].model(server.url)
        for messages, refusers in CONVERSATIONS:
            server.refusals.clear()
            try:
                async for _ in model.stream(messages, [work.tool_spec]):
                    pass
            except Exception as error:
                assert provider in refusers, messages
                assert server.refusals[-1][:20] in str(error)
            else:
                assert provider not in refusers, messages
