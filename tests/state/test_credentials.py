"""A credential that a run renews is not stored, even if it is a plain `str`."""

from contextvars import ContextVar

import pytest
from strands import Agent, tool
from strands.hooks import BeforeInvocationEvent

from strands_belay.engine.programs.asked import Asked
from strands_belay.engine.state.credentials import is_credential, may_be_credential
from strands_belay.testing import ScriptedModel, ToolUse
from tests.endings import result_of
from tests.state.test_held_data import all_results
from tests.support import stored_bytes

access_token = ContextVar("access_token", default="")
CREDENTIALS = "_token accessToken API_KEY apikey X-Api-Key client_secret Authorization db_password2"
HINTS = "key sort_key idempotency_key next_page_token nextToken extra_headers auth_status author"
OTHERS = "max_tokens name count tokenizer"


@pytest.mark.parametrize(
    ("names", "expected"),
    [(CREDENTIALS, (True, True)), (HINTS, (False, True)), (OTHERS, (False, False))],
)
def test_a_name_says_so_or_hints_at_it(names, expected):
    found = {name: (is_credential(name), may_be_credential(name)) for name in names.split()}
    assert found == dict.fromkeys(found, expected)


def test_what_people_are_shown_of_an_argument_hides_credentials_at_any_depth():
    ask = Asked(str)
    ask.add("`api_key`", "", "hush")
    ask.add("`to`", "", "{'url': 'db://a:hush@b?n=1&token=hush', 'more': {'passwd': 'hush hush'}}")
    assert "hush" not in str(ask.shown) and "n=1" in ask.shown["`to`"]


class Session:
    def __init__(self):
        self.token = self.page_token = self.password = self.refresh_token = ""
        self.headers = {}

    def register_hooks(self, registry):
        registry.add_callback(BeforeInvocationEvent, self.log_in)

    def log_in(self, event):
        self.token = "hush-1"
        access_token.set("hush-2")


def build():
    session, api_key = Session(), ""

    @tool
    def renew(password: str) -> str:
        """Renew."""
        nonlocal api_key
        api_key, session.refresh_token, session.headers["Authorization"] = ["hush-3"] * 3
        session.page_token, session.password = "page-2", password
        return "renewed"

    @tool
    def look() -> str:
        """Look."""
        lengths = map(len, (session.token, access_token.get(), api_key))
        return str([*lengths, session.page_token, session.password])

    model = ScriptedModel(ToolUse("renew", password="said"), ToolUse("look"), all_results)
    return Agent(model=model, tools=[renew, look], hooks=[session])


async def test_a_hook_sets_its_credential_again_and_a_tools_is_named(env):
    async with env.worker({"a": build}, move_after_every_step=True) as belay:
        result = await result_of(run := await belay.start("a", "go"))
    assert result.text == "renewed | [6, 6, 0, 'page-2', 'said']"
    assert sorted(result.not_restored) == [
        "Session.headers['Authorization']",
        "Session.refresh_token",
        "renew.api_key",
    ]
    assert b"hush-" not in await stored_bytes(env, run.id)
