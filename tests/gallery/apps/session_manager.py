"""A chat whose session is in files, and is opened anew for each turn, as a web handler does."""

from common import model, search
from strands import Agent
from strands.session import FileSessionManager


def reply(prompt: str) -> str:
    session = FileSessionManager(session_id="ada", storage_dir="sessions")
    agent = Agent(
        model=model, system_prompt="You are a guide.", tools=[search], session_manager=session
    )
    return str(agent(prompt))


for prompt in ("Which knot?", "Which rope?", "Which route?"):
    print(f"\n{reply(prompt)}")
