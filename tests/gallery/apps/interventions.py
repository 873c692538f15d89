"""Strands' own approvals, with a function that approves small refunds only."""

from common import model, record, search
from strands import Agent, tool
from strands.vended_interventions.hitl import HumanInTheLoop


@tool
def refund(size: str) -> str:
    """Refund a customer."""
    record(f"refund {size}")
    return "Refunded."


def approve(question: str) -> str:
    record(f"asked {' '.join(question.split())}")
    return "yes" if "small" in question else "no"


agent = Agent(
    model=model,
    system_prompt="You are a clerk.",
    tools=[search, refund],
    interventions=[HumanInTheLoop(allowed_tools=["search"], ask=approve)],
)
print(f"\n{agent('Settle the complaints.')}")
