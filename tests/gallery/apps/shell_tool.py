"""An agent with the shell of `strands-agents-tools`."""

import os

from common import model
from strands import Agent
from strands_tools import shell

os.environ["STRANDS_NON_INTERACTIVE"] = "true"

agent = Agent(model=model, system_prompt="You are an operator.", tools=[shell])
print(f"\n{agent('Deploy it.')}")
