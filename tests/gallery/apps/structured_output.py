"""One agent that is asked for a different model in each call."""

from common import model, search
from pydantic import BaseModel
from strands import Agent


class Route(BaseModel):
    name: str
    pitches: int


class Gear(BaseModel):
    items: list[str]


agent = Agent(model=model, system_prompt="You are a guide.", tools=[search])
route = agent("Choose a route.", structured_output_model=Route).structured_output
gear = agent(f"Pack for {route.pitches} pitches.", structured_output_model=Gear).structured_output
print(f"\n{route!r} {isinstance(route, Route)} {gear!r}")
