"""A real language model, through Strands' `OpenAIModel`.

`BELAY_TEST_MODEL_URL` names a llama.cpp server with one slot, such as `http://127.0.0.1:8089/v1`.
"""

import os

import httpx
import pytest
from strands import Agent, tool
from strands.models.openai import OpenAIModel

from tests.support import all_events, assert_valid, blocks, eventually, next_event, watched_text

URL = os.environ.get("BELAY_TEST_MODEL_URL", "").rstrip("/")
TOKENS = 1500

pytestmark = (
    pytest.mark.alone if URL else pytest.mark.skip(reason="BELAY_TEST_MODEL_URL is not set")
)


def model(**params):
    arguments = {"base_url": URL, "api_key": "none"}
    return OpenAIModel(client_args=arguments, model_id="smol", params={"temperature": 0, **params})


async def slot():
    """Whether the server is generating, and how many tokens its latest reply has."""
    async with httpx.AsyncClient(timeout=60) as client:
        [only] = (await client.get(f"{URL.removesuffix('/v1')}/slots")).json()
    return only["is_processing"], only["next_token"][0]["n_decoded"]


def example(id, city, weather):
    """A small model calls a tool only after it has seen that done."""
    use = {"toolUseId": id, "name": "get_weather", "input": {"city": city}}
    result = {"toolUseId": id, "status": "success", "content": [{"text": weather}]}
    return [
        {"role": "user", "content": [{"text": f"What is the weather in {city}?"}]},
        {"role": "assistant", "content": [{"toolUse": use}]},
        {"role": "user", "content": [{"toolResult": result}]},
        {"role": "assistant", "content": [{"text": f"It is {weather} in {city}."}]},
    ]


async def test_a_run_with_a_tool_call_completes(env):
    asked = []

    @tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        asked.append(city)
        return "snowing"

    def forecaster():
        seen = [*example("a", "Paris", "sunny"), *example("b", "London", "raining")]
        return Agent(model=model(max_tokens=200), tools=[get_weather], messages=seen)

    async with env.worker({"forecaster": forecaster}) as belay:
        run = await belay.start("forecaster", "What is the weather in Oslo?")
        result = await run.result()
    assert (result.status, result.steps, len(asked)) == ("completed", 2, 1)
    assert "snowing" in result.text and result.usage.output_tokens > 0
    assert_valid(messages := await run.messages())
    assert [use["input"]["city"] for use in blocks(messages, "toolUse")] == [
        "Paris",
        "London",
        *asked,
    ]


async def test_a_stop_makes_the_server_stop_generating_and_keeps_the_text(env):
    def rambler():
        return Agent(model=model(max_tokens=TOKENS, extra_body={"ignore_eos": True}))

    async def idle():
        return not (await slot())[0]

    async with env.worker({"rambler": rambler}) as belay:
        run = await belay.start("rambler", "Tell me a long story.")
        first = await next_event(run, "text")
        busy, before = await slot()
        await run.stop("enough")
        result = await run.result()
        await eventually(idle, seconds=120)
        _, after = await slot()
    assert busy and before <= after < TOKENS / 5
    assert (result.status, result.stop.still_running) == ("stopped", [])
    assert result.text.startswith(first.text) and result.text == watched_text(await all_events(run))
    assert (await run.messages())[-1]["content"] == [{"text": result.text}]
