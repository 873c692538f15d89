"""Where a run is to post, and which addresses an operator's list allows."""

from collections.abc import Sequence
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.wire import Json, Wire

OWN = "notify"
"""The id of the webhook that a run's request names."""
MAX_WEBHOOKS = 10
_MAX_URL = 2000


def check_url(url: str) -> str:
    """Refuse whatever two parsers could read differently, since one checks and another posts."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and url.isascii() and url.isprintable() and len(url) <= _MAX_URL):
        raise ValueError(f"must be an http or https address of up to {_MAX_URL:,} ASCII characters")
    path = unquote(unquote(parts.path))
    segments = {segment.partition(";")[0] for segment in path.split("/")}
    if "@" in parts.netloc or " " in url or "\\" in url + path or segments & {".", ".."}:
        raise ValueError("must have no user name, space, backslash or dot segment")
    return url


Url = Annotated[str, AfterValidator(check_url)]


class Webhook(Wire):
    url: Url
    format: Literal["belay", "a2a-1.0", "a2a-0.3"] = "belay"
    headers: dict[str, str] = {}
    """Formats 1 and 2 have an A2A client's credentials here."""
    encrypted_headers: str = ""
    """Those credentials, which only a worker can read. See `app/credentials.py`."""
    a2a: Json = {}
    """The rest of what an A2A client set, to be given back when it asks."""
    gateway: str = ""
    """The address at which that client can download the run's files."""


class Notice(Wire):
    """The input of the workflow that posts once. It holds neither the address nor the news."""

    run: str
    segment: str
    """The id of the Temporal run that started it."""
    webhook: str
    question: str | None = None
    """The first question that is new. None for the run's ending."""


def check_allowed(url: str, allowed: Sequence[str]) -> None:
    if not allowed:
        raise InvalidRequestError(
            "Webhooks are off. To allow some, give the workers BelayPlugin(webhooks=Webhooks(...))."
        )
    if not any(_is_under(url, prefix) for prefix in allowed):
        raise InvalidRequestError(
            f"The webhook's address, on {urlsplit(url).hostname}, is not allowed by the workers."
        )


def _is_under(url: str, prefix: str) -> bool:
    (origin, path), (allowed_origin, allowed_path) = _split(url), _split(prefix)
    return origin == allowed_origin and f"{path}/".startswith(allowed_path.rstrip("/") + "/")


def _split(url: str) -> tuple[object, str]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return (parts.scheme, parts.hostname, port), parts.path
