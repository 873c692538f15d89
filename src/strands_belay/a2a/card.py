"""The agent card. It claims only what the handler does."""

from importlib.metadata import version

from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityScheme,
)

from strands_belay.contract.models import AgentInfo

_VERSION = version("strands-belay")


def card_of(agent: AgentInfo, url: str, *, bearer: bool) -> AgentCard:
    description = agent.description or f"The {agent.kind} {agent.name}."
    card = AgentCard(
        name=agent.name,
        description=description,
        version=_VERSION,
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding=binding, protocol_version=protocol)
            for protocol in ("1.0", "0.3")
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        capabilities=AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain", "application/json"],
        skills=[
            AgentSkill(id=agent.name, name=agent.name, description=description, tags=[agent.kind])
        ],
    )
    if bearer:
        scheme = SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="bearer"))
        card.security_schemes["bearer"].CopyFrom(scheme)
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return card
