"""A chat that is summarized when the model says that it is too long."""

from common import model, search
from strands import Agent
from strands.agent.conversation_manager import SummarizingConversationManager

manager = SummarizingConversationManager(
    summary_ratio=0.5,
    preserve_recent_messages=2,
    summarization_system_prompt="You are a summarizer.",
)
agent = Agent(
    model=model, system_prompt="You are a guide.", tools=[search], conversation_manager=manager
)
for thing in ("knot", "rope", "route", "hut"):
    result = agent(f"Which {thing}?")
print(f"\n{manager.removed_message_count} {len(agent.messages)} {result}")
