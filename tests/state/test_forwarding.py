"""Fails when Strands reaches an agent's fields in a way that is not forwarded to a run's copy."""

from contextvars import copy_context

from strands.plugins import Plugin

from strands_belay.engine.runner.patching import patch_process
from strands_belay.engine.state.forwarding import Copies, current_copies, own
from tests.internals.support import agent_of


def in_a_run(function):
    def run():
        current_copies.set(Copies(lambda original, copy: None))
        return function()

    patch_process()
    return copy_context().run(run)


def test_a_run_changes_its_own_copy_of_an_agent_that_it_did_not_build():
    patch_process()
    helper = agent_of()

    def use():
        helper("go")
        helper.state.set("used", True)
        helper.system_prompt = "Changed."
        return len(helper.messages), own(helper) is helper

    assert [in_a_run(use), in_a_run(use)] == [(2, False)] * 2
    assert (helper.messages, helper.state.get(), helper.system_prompt) == ([], {}, None)


def test_an_agent_that_a_run_built_is_its_own():
    assert in_a_run(lambda: own(agent := agent_of()) is agent)


def test_a_plugins_classes_gain_no_key_once_strands_has_begun_to_search_them():
    class Searched(Plugin):
        name = "searched"

        @property
        def meddles(self):
            return Searched.__annotations__

        def last(self): ...

    patch_process()
    assert Searched().hooks == []
