"""Labels: a caller's own names for a run, such as an order number, by which a listing finds it."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator

from strands_belay.contract.errors import InvalidRequestError

MAX_LABELS = 10
_MAX_KEY = 64
_MAX_VALUE = 200


def check_labels(labels: Any) -> dict[str, str]:
    """No error quotes a label. It is the user's text, and errors reach logs."""
    if not isinstance(labels, dict) or not all(
        isinstance(text, str) for pair in labels.items() for text in pair
    ):
        raise InvalidRequestError('labels must map text to text, as in {"order": "123"}')
    if len(labels) > MAX_LABELS:
        raise InvalidRequestError(f"a run can have {MAX_LABELS} labels, not {len(labels):,}")
    for key, value in labels.items():
        if not (0 < len(key) <= _MAX_KEY and key.isprintable()) or "=" in key:
            raise InvalidRequestError(
                f"a label's key must be 1 to {_MAX_KEY} printable characters, with no '='"
            )
        if len(value) > _MAX_VALUE or not value.isprintable():
            raise InvalidRequestError(
                f"a label's value must be at most {_MAX_VALUE} printable characters"
            )
    return labels


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """From `KEY=VALUE` texts, as a command line or a query string has them."""
    labels: dict[str, str] = {}
    for pair in pairs:
        key, sign, value = pair.partition("=")
        if not sign:
            raise InvalidRequestError("Give a label as KEY=VALUE, such as order=123.")
        if labels.setdefault(key, value) != value:
            raise InvalidRequestError("A label has one value, and one key is given with two.")
    return labels


Labels = Annotated[dict[str, str], BeforeValidator(check_labels)]
