"""The agent card. It claims only what the handler does."""

from importlib.metadata import version

from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentSkill,
)

from strands_belay.a2a.extensions import IDEMPOTENCY_EXTENSION, IDEMPOTENCY_HEADER
from strands_belay.a2a.parts import text_part
from strands_belay.contract.requests.media import INPUT_MODES
from strands_belay.contract.views.models import AgentInfo

PROTOCOLS = ("1.0", "0.3")

_VERSION = version("strands-belay")


def card_of(agent: AgentInfo, url: str, *, bearer: bool, protocol: str) -> AgentCard:
    """For a client that speaks `protocol`. Only one that might need 0.3's fields gets them."""
    description = text_part(agent.description or f"The {agent.kind} {agent.name}.").text
    idempotency = AgentExtension(
        uri=IDEMPOTENCY_EXTENSION,
        description=f"A message sent again with its {IDEMPOTENCY_HEADER} header gets its task.",
    )
    card = AgentCard(
        name=agent.name,
        description=description,
        version=_VERSION,
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding=binding, protocol_version=offered)
            for offered in (["1.0"] if protocol == "1.0" else PROTOCOLS)
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        capabilities=AgentCapabilities(
            streaming=True, push_notifications=bool(agent.webhooks), extensions=[idempotency]
        ),
        default_input_modes=INPUT_MODES,
        default_output_modes=["text/plain", "application/json"],
        skills=[
            AgentSkill(id=agent.name, name=agent.name, description=description, tags=[agent.kind])
        ],
    )
    if bearer:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return card
