"""An agent that charges a customer exactly once, wherever its worker is killed.

    python examples/payments.py 8090 &
    belay run examples/payment.py cashier order-17 --id order-17

Kill the second command with `kill -9`, and give it again. If a charge was under way, Belay calls
`find_charge`, which asks the service. The model then gets the real receipt, or the charge is made.
"""

import json
import os
from typing import Any
from urllib.request import Request, urlopen

from strands import Agent, tool

from strands_belay import AgentSpec, BelayPlugin, ToolPolicy, idempotency_key
from strands_belay.testing import ScriptedModel, ToolUse

SERVICE = os.environ.get("PAYMENTS_URL", "http://127.0.0.1:8090")


def send(method: str, key: str, body: Any = None) -> Any:
    request = Request(f"{SERVICE}/charges/{key}", body and json.dumps(body).encode(), method=method)
    with urlopen(request, timeout=60) as response:
        return json.load(response)


@tool
def charge(order: str, cents: int) -> Any:
    """Charge the customer for an order."""
    # A dead worker's request can arrive after `find_charge` looked. The key makes that harmless.
    return send("PUT", idempotency_key(), {"order": order, "cents": cents})


def find_charge(call: dict[str, Any], key: str) -> Any:
    receipt = send("GET", key)
    return {"result": receipt} if receipt else "retry"


def cashier() -> Agent:
    # Any Strands model goes here. This one needs no key.
    model = ScriptedModel(
        lambda said: ToolUse("charge", order=said[0]["content"][0]["text"], cents=1250),
        lambda said: f"Receipt: {said[-1]['content'][0]['toolResult']['content'][0]['text']}",
    )
    return Agent(model=model, tools=[charge])


policy = ToolPolicy(on_crash=find_charge, on_stop="finish")
plugin = BelayPlugin({"cashier": AgentSpec(cashier, tools={"charge": policy})})
