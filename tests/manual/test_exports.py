"""The public surface is a promise. Add to these lists on purpose, and never take from them."""

import importlib

import pytest

EXPORTS = {
    "strands_belay": """
        AgentSpec Belay BelayError BelayPlugin ConflictError Conversation ConversationSummary Event
        InvalidRequestError Limits NotFoundError Progress Run RunContext RunResult RunSummary
        TooLargeError ToolPolicy Transcript Turn UnavailableError UnknownOutcomeError
        Webhooks attach_file idempotency_key once report_progress sleep
    """,
    "strands_belay.gateway": "Authorize Caller Identify JwtVerifier Quotas create_app serve",
    "strands_belay.testing": "Environment Gate ScriptedModel Server ToolUse",
    "strands_belay.tools": "activity_tool background_tools remote_agent",
    "strands_belay.workflows": "AgentHandle Pipeline run_agent start_agent",
}
METHODS = {
    "Belay": """
        agents as_owner connect conversation conversations conversations_page get list list_page
        select start workers
    """,
    "Conversation": "close create delete latest messages shared_state turns turns_page",
    "Run": """
        child_results events file messages progress respond result resume steer stop tool_result
    """,
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_module_exports_exactly_these(name):
    module = importlib.import_module(name)
    assert module.__all__ == EXPORTS[name].split()
    for export in module.__all__:
        assert getattr(module, export), export


@pytest.mark.parametrize("name", METHODS)
def test_a_client_class_has_exactly_these_methods(name):
    kind = getattr(importlib.import_module("strands_belay"), name)
    assert [method for method in dir(kind) if not method.startswith("_")] == METHODS[name].split()
