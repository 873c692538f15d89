"""A turn that fails over a key, a bill or a model's name keeps its prompt for the next turn."""

import pytest
from botocore.exceptions import NoCredentialsError

from tests.endings import result_of
from tests.support import said, scripted


def error(status, text="No.", code=None):
    return type("ProviderError", (Exception,), {"status_code": status, "code": code})(text)


@pytest.mark.parametrize(
    ("raised", "is_kept"),
    [
        (error(401), True),
        (error(403), True),
        (error(404), True),
        (error(429, code="insufficient_quota"), True),
        (error(400, "API key not valid. Please pass a valid API key."), True),
        (error(400, "Your credit balance is too low."), True),
        (NoCredentialsError(), True),
        (error(400, "Could not process image."), False),
        (error(413), False),
    ],
)
async def test_only_refused_content_is_left_out_of_the_next_turn(env, raised, is_kept):
    factory = scripted(lambda messages: "Hello." if "again" in said(messages) else raised)
    async with env.worker({"a": factory}) as belay:
        first, second = [
            await result_of(await belay.start("a", prompt, conversation=belay.task_queue))
            for prompt in ("question", "again")
        ]
    assert (first.status, second.status) == ("failed", "completed")
    assert said(factory.model.last_messages) == ["question"] * is_kept + ["again"]
