"""A function that builds three agents, and gives each one's answer to the next."""

from common import model, search
from strands import Agent


def report(topic: str) -> str:
    text = topic
    for role in ("researcher", "analyst", "writer"):
        agent = Agent(model=model, system_prompt=f"You are a {role}.", tools=[search])
        text = str(agent(f"Work on this: {text}")).strip()
    return text


if __name__ == "__main__":
    print(f"\n{report('Knots.')}")
