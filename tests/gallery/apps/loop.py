"""A writer and a critic who take turns until the critic has seen enough."""

from common import model, search
from strands import Agent

writer = Agent(model=model, system_prompt="You are a writer.", tools=[search])
critic = Agent(model=model, system_prompt="You are a critic.", callback_handler=None)

notes, draft = "none", 0
while len(critic.messages) < 6:
    draft += 1
    text = writer(f"Draft {draft}. Notes: {notes}")
    notes = str(critic(f"Review: {text}")).strip()
    print(f"\nRound {draft}: {notes}")
