"""Two rounds of agents in a thread pool, the first of them read with `as_completed`."""

from concurrent.futures import ThreadPoolExecutor, as_completed

from common import model, search
from strands import Agent


def ask(role: str, prompt: str) -> str:
    agent = Agent(
        model=model, system_prompt=f"You are a {role}.", tools=[search], callback_handler=None
    )
    return str(agent(prompt)).strip()


with ThreadPoolExecutor(3) as pool:
    jobs = {pool.submit(ask, "scout", face): face for face in ("North", "East", "West")}
    notes = {jobs[job]: job.result() for job in as_completed(jobs)}
    print(list(pool.map(lambda face: ask("writer", notes[face]), sorted(notes))))
