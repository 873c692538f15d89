"""A script that takes an order number and charges a card. Neither may happen twice."""

from pathlib import Path

from common import model, record, search
from strands import Agent

from strands_belay import once


@once
def next_order_number() -> int:
    record("take a number")
    return Path("effects.txt").read_text().count("take a number")


@once
def charge(order: int, cents: int) -> dict:
    record(f"charge {order} {cents}")
    return {"order": order, "cents": cents}


agent = Agent(model=model, system_prompt="You are a clerk.", tools=[search])
order = next_order_number()
agent(f"Check order {order}.")
receipt = charge(order, 4200)
print(f"\n{agent(f'Confirm {receipt}.')}")
