"""The `use_agent` tool of `strands-agents-tools`. Its agents get this agent's model."""

from common import model, search
from strands import Agent
from strands_tools import use_agent

agent = Agent(model=model, system_prompt="You are a manager.", tools=[use_agent, search])
print(f"\n{agent('Plan a climb.')}")
