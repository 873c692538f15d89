"""A tool that calls a module-level agent, which remembers what it was asked before."""

from common import model, search
from strands import Agent, tool

expert = Agent(
    model=model, system_prompt="You are an expert.", tools=[search], callback_handler=None
)


@tool
def consult(question: str) -> str:
    """Ask the expert."""
    return str(expert(question))


agent = Agent(model=model, system_prompt="You are a manager.", tools=[consult])

if __name__ == "__main__":
    result = agent("Is the route safe?")
    print(f"\n{len(expert.messages)} {result}")
