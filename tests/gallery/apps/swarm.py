"""A swarm in which one agent hands over to another."""

from common import model, search
from strands import Agent
from strands.multiagent import Swarm

scout = Agent(model=model, name="scout", system_prompt="You are a scout.", tools=[search])
writer = Agent(model=model, name="writer", system_prompt="You are a writer.", tools=[search])
swarm = Swarm([scout, writer], max_handoffs=4, max_iterations=4)

if __name__ == "__main__":
    result = swarm("Find a route.")
    print(f"\n{[node.node_id for node in result.node_history]} {result.results['writer'].result}")
