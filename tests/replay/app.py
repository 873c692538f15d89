"""A support agent that gives a wrong credit, and what a mend of it can change."""

from strands import Agent, tool

from strands_belay import BelayPlugin
from strands_belay.testing import ScriptedModel, ToolUse
from tests.support import needing_approval

EFFECTS = []
PROMPT = "You handle refunds.\nBe generous."


@tool
def find_order(order: str) -> dict:
    """Look an order up."""
    EFFECTS.append("find_order")
    return {"status": "success", "content": [{"json": {"order": order, "paid": 40, "für": "Zoë"}}]}


@tool
def credit(order: str, dollars: int) -> str:
    """Credit the customer."""
    EFFECTS.append("credit")
    return f"Credited ${dollars}."


def model(dollars=400):
    return ScriptedModel(
        ToolUse("find_order", order="123"),
        ["I will credit that.", ToolUse("credit", order="123", dollars=dollars)],
        f"You have ${dollars} back.",
    )


def support(*, asks=True, **options):
    defaults = {"model": model(), "tools": [find_order, credit], "system_prompt": PROMPT}
    agent = Agent(**defaults | options)
    return needing_approval(agent, "credit") if asks else agent


def mended():
    return support(system_prompt="You handle refunds.\nNever credit more than was paid.")


plugin = BelayPlugin({"support": support}, version="1.4.0")
