"""Asks the agent at a URL through Strands' own A2A client, and prints what came of it."""

import json
import sys

from strands.agent.a2a_agent import A2AAgent

for url in sys.argv[1:]:
    agent = A2AAgent(url)
    result = agent("Hello")
    texts = [block["text"] for block in result.message["content"]]
    print(json.dumps([agent.name, result.stop_reason, result.state["a2a_task_state"], texts]))
