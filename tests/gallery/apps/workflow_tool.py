"""Direct calls of the `workflow` tool of `strands-agents-tools`, whose tasks get this model."""

from common import model, search
from strands import Agent
from strands_tools import workflow

agent = Agent(model=model, system_prompt="You are a manager.", tools=[workflow, search])
tasks = [
    {"task_id": "look", "description": "Look.", "system_prompt": "You are a scout."},
    {
        "task_id": "write",
        "description": "Write.",
        "system_prompt": "You are a writer.",
        "dependencies": ["look"],
    },
]
agent.tool.workflow(action="create", workflow_id="trip", tasks=tasks)
agent("Check the plan.")
print(agent.tool.workflow(action="start", workflow_id="trip")["content"])
print(f"\n{agent('Sum it up.')}")
