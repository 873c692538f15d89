"""Fails when Strands names its models, or makes its auxiliary calls, in another way."""

from strands import Agent
from strands.models._model_proxy import ModelProxy
from strands.models.anthropic import AnthropicModel

from strands_belay.engine.internals import models
from strands_belay.testing import ScriptedModel


def test_a_model_has_a_provider_and_an_id():
    model = AnthropicModel(client_args={"api_key": "unused"}, model_id="some", max_tokens=1)
    assert models.provider_and_id(model) == ("anthropic", "some")
    assert models.provider_and_id(ScriptedModel("Hi.")) == (None, "scripted")


async def test_an_agents_own_call_is_not_auxiliary(monkeypatch):
    seen, stream = [], ModelProxy.stream

    def watch(proxy, *args, **options):
        seen.append(models.auxiliary_model(proxy))
        return stream(proxy, *args, **options)

    monkeypatch.setattr(ModelProxy, "stream", watch)
    await Agent(model=(model := ScriptedModel("Hi.")), callback_handler=None).invoke_async("go")
    assert (seen, models.auxiliary_model(ModelProxy(model))) == ([None], model)
