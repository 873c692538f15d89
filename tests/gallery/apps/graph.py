"""A graph that fans out to two nodes and joins them."""

from common import model, search
from strands import Agent
from strands.multiagent import GraphBuilder

builder = GraphBuilder()
for role in ("planner", "critic", "analyst", "writer"):
    node = Agent(
        model=model, system_prompt=f"You are a {role}.", tools=[search], callback_handler=None
    )
    builder.add_node(node, role)
builder.add_edge("planner", "critic")
builder.add_edge("planner", "analyst", condition=lambda state: "planner" in state.results)
builder.add_edge("critic", "writer")
builder.add_edge("analyst", "writer")
builder.set_max_node_executions(10)
graph = builder.build()

if __name__ == "__main__":
    result = graph("Plan a climb.")
    print(result.status, sorted(node.node_id for node in result.execution_order))
    print(result.results["writer"].result)
