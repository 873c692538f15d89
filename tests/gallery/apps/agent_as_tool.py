"""An agent that is another agent's tool."""

from common import model, search
from strands import Agent

expert = Agent(
    model=model,
    name="expert",
    system_prompt="You are an expert.",
    tools=[search],
    callback_handler=None,
)
agent = Agent(model=model, system_prompt="You are a manager.", tools=[expert.as_tool()])

if __name__ == "__main__":
    print(f"\n{agent('Is the route safe?')}")
