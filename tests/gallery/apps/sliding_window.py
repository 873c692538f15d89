"""A chat that outgrows its window."""

from common import model, search
from strands import Agent
from strands.agent.conversation_manager import SlidingWindowConversationManager

window = SlidingWindowConversationManager(window_size=4)
agent = Agent(
    model=model, system_prompt="You are a guide.", tools=[search], conversation_manager=window
)
for thing in ("knot", "rope", "route", "hut"):
    result = agent(f"Which {thing}?")
print(f"\n{window.removed_message_count} {len(agent.messages)} {result}")
