"""One agent at the top of a module, which is asked twice and keeps a count in its state."""

from common import model, record
from strands import Agent, ToolContext, tool


@tool(context=True)
def search(query: str, tool_context: ToolContext) -> str:
    """Search the web."""
    state = tool_context.agent.state
    state.set("searches", state.get("searches") + 1)
    record(f"search {query}")
    return f"Search {state.get('searches')} found three pages."


agent = Agent(model=model, system_prompt="You are a guide.", tools=[search], state={"searches": 0})

if __name__ == "__main__":
    agent("Which knot?")
    result = agent("Which rope?")
    print(f"\n{agent.state.get()} {len(agent.messages)} {result.stop_reason} {result}")
