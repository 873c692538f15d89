"""The operator's settings for webhooks, and the signature that they give a post."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.util import find_spec

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.webhooks import check_url


@dataclass(frozen=True)
class Webhooks:
    """Turns webhooks on, in `BelayPlugin(webhooks=)`. It needs the `webhooks` extra.

    Args:
        allowed: Addresses that runs may post to, each with everything under its path.
        secret: The key that signs each post, in the Standard Webhooks form: `whsec_` and base64.
    """

    allowed: Sequence[str]
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        if not (all(map(find_spec, ("cryptography", "httpx", "standardwebhooks")))):
            raise InvalidRequestError("Webhooks need Belay's `webhooks` extra.")
        if isinstance(self.allowed, str) or not self.allowed:
            raise InvalidRequestError("Give the allowed addresses as a list that is not empty.")
        for address in self.allowed:
            try:
                check_url(address)
            except ValueError as error:
                raise InvalidRequestError(f"The allowed address {address!r} {error}.") from None
        try:
            sign(self.secret, "check", b"")
        except Exception:  # The library raises several kinds, among them a plain Exception.
            raise InvalidRequestError(
                "The webhook secret must be `whsec_` and then a key in base64."
            ) from None

    @property
    def public_key(self) -> str:
        """With this a gateway encrypts the credentials of A2A push notifications."""
        from strands_belay.app import credentials

        return credentials.public_key(self.secret)


def sign(secret: str, id: str, content: bytes) -> dict[str, str]:
    import standardwebhooks

    now = datetime.now(UTC)
    return {
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(secret).sign(id, now, content),
    }
