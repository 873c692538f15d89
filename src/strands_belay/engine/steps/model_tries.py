"""Records each request to a model: what the model was told, when, and how the try ended."""

import asyncio
import re
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from strands.middleware import InvokeModelContext, ModelStopReason

from strands_belay.contract.journal import told
from strands_belay.contract.journal.entries import FailedTry, Summary, Timing, Told, timing
from strands_belay.contract.wire import Json, encode
from strands_belay.engine.attempt import failures
from strands_belay.engine.attempt.attempt import Attempt
from strands_belay.engine.state.credentials import may_be_credential
from strands_belay.engine.state.typed_values import name_of_class

_MAX_ERROR = 1000
_REMEMBERED_AGENTS = 50
_SECRETS_OF_A_URL = re.compile(r"(?<=://)[^/@\s]+@|\?.*")


class ModelTry:
    """One request. A step can take several, and all but its last are failed or discarded."""

    def __init__(self, attempt: Attempt, source: str) -> None:
        self.at: Timing = None
        self._attempt, self._source = attempt, source
        self._content: Any = None
        """The reply as the model gave it. It is only compared, since a hook may redact it."""

    async def watch(
        self, request: InvokeModelContext, events: AsyncGenerator[Any, None]
    ) -> AsyncGenerator[Any, None]:
        """Call it once the agent's record is up to date. It passes the model's events on."""
        attempt = self._attempt
        _record_request(attempt, self._source, request)
        began = attempt.now()
        try:
            async for event in events:
                if isinstance(event, ModelStopReason):
                    self.at = timing(began, attempt.now())
                    self._content = encode(event.message["content"], exact=True)
                yield event
        except (Exception, asyncio.CancelledError) as error:
            if self.at is None:
                attempt.journal.add(self._failure(error, timing(began, attempt.now())))
            raise

    def of_the_step(self, message: Any) -> Json:
        """The fields of the `Step` that has `message` as its reply."""
        return {"at": self.at, "edited": encode(message["content"], exact=True) != self._content}

    def _failure(self, error: BaseException, at: Timing) -> FailedTry:
        if not isinstance(error, Exception):
            return FailedTry(source=self._source, at=at)
        failure = failures.describe(error)
        return FailedTry(
            source=self._source,
            at=at,
            error=name_of_class(type(error)),
            message=str(error)[:_MAX_ERROR],
            retryable=failure.retryable,
        )


async def recording_a_summary(
    attempt: Attempt, source: str, events: AsyncGenerator[Any, None]
) -> AsyncGenerator[Any, None]:
    """Strands calls a model for itself, as for a summary. A replay needs that reply too."""
    began = attempt.now()
    async for event in events:
        if isinstance(event, ModelStopReason):
            content, at = encode(event.message["content"], exact=True), timing(began, attempt.now())
            reason = event.stop_reason
            attempt.journal.add(Summary(source=source, content=content, stop_reason=reason, at=at))
        yield event


@dataclass
class _LastRequest:
    source: str | None = None
    parts: Json = field(default_factory=dict)
    messages: list[Json] = field(default_factory=list)
    """Of the latest request whose messages were not those of the agent's record."""


_last_requests: weakref.WeakKeyDictionary[Attempt, dict[str, _LastRequest]] = (
    weakref.WeakKeyDictionary()
)
"""By `told.family`, for the agents that have made a request lately."""


def parts_of(request: InvokeModelContext) -> Json:
    prompt: Any = request.system_prompt
    if isinstance(prompt, list) and len(prompt) == 1 and prompt[0].keys() == {"text"}:
        prompt = prompt[0]["text"]
    return {
        "model": describe_model(request.model),
        "system_prompt": prompt or None,
        "tools": request.tool_specs,
        "tool_choice": request.tool_choice,
    }


def describe_model(model: Any) -> Json:
    config = None
    with suppress(NotImplementedError):  # A custom model may have no configuration.
        config = model.get_config()
    settings = _without_credentials(config if isinstance(config, dict) else {})
    id = settings.pop("model_id", None)
    return {"provider": type(model).__name__, "id": id and str(id), "settings": settings}


def _without_credentials(value: Any) -> Any:
    """An object gives only its class. It may be a client, whose text would show its key."""
    if isinstance(value, dict):
        items = list(value.items())
        return {str(k): _without_credentials(it) for k, it in items if not may_be_credential(k)}
    if isinstance(value, list | tuple):
        return [_without_credentials(item) for item in value]
    if isinstance(value, str):
        return _SECRETS_OF_A_URL.sub("", value) if re.match(r"\w+://", value) else value
    is_plain = value is None or type(value) in (int, float, bool)
    return value if is_plain else f"<{type(value).__name__}>"


def _record_request(attempt: Attempt, source: str, request: InvokeModelContext) -> None:
    with attempt.lock:
        if not attempt.state.told:
            _last_requests.pop(attempt, None)  # A segment must not refer to the one before it.
        recent = _last_requests.setdefault(attempt, {})
        family = told.family(source)
        last = recent[family] = recent.pop(family, _LastRequest())
        if len(recent) > _REMEMBERED_AGENTS:
            del recent[next(iter(recent))]
        record = attempt.state.checkpoint.agents.get(source)
        count = len(record.messages) if record else 0
    given = parts_of(request)
    parts = {name: it for name, it in given.items() if it}
    if is_new := parts != last.parts or source != last.source:
        parts = {name: encode(it) for name, it in parts.items()}
    own = request.agent.messages[-count:] if count else []
    sent = None if request.messages == own else [told.bare(it) for it in request.messages]
    if not is_new and sent is None:
        return
    digests = {name: told.digest(it) for name, it in parts.items()} if is_new else None
    # Parallel calls of one family share `last`, and readers need the order that it changed in.
    with attempt.lock:
        fields: Json = {}
        if digests is not None:
            last.source, last.parts = source, parts
            unstored = [name for name in digests if digests[name] not in attempt.state.told]
            fields = {"uses": digests, "parts": {digests[it]: parts[it] for it in unstored}}
        if sent is not None:
            items = told.as_slices([*last.messages, *map(told.bare, own)], sent)
            fields |= {"messages": encode(items, exact=True), "before": len(last.messages)}
            last.messages = sent
        attempt.journal.add(Told(source=source, **fields))
