"""The activity that posts to a run's webhooks."""

import hashlib
import logging
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from strands_belay.app.webhooks import Webhooks, sign
from strands_belay.client import Belay
from strands_belay.contract import names, owners, sizes
from strands_belay.contract.errors import InvalidRequestError, NotFoundError
from strands_belay.contract.journal.state import State
from strands_belay.contract.requests.webhooks import Notice, Webhook, check_allowed
from strands_belay.contract.views import readings
from strands_belay.contract.wire import Json, size_of, to_json
from strands_belay.history import lookups
from strands_belay.history.runs import RunReader

logger = logging.getLogger("strands_belay")

_TIMEOUT_SECONDS = 15
_GONE = 410


class PostActivity:
    def __init__(self, settings: Webhooks | None) -> None:
        self._settings = settings

    @activity.defn(name=names.POST_ACTIVITY)
    async def run(self, input: Any) -> None:
        """The news is read from the run on each try, so nothing is posted of a deleted run."""
        notice, info = Notice.model_validate(input), activity.info()
        reader = RunReader(activity.client(), notice.run)
        try:
            state = await reader.state(whole=False)
            if (webhook := state.webhooks.get(notice.webhook)) is None:
                return
            if notice.question is None and not (
                state.ending and await reader.is_the_end(notice.segment)
            ):
                return
            body = await _body(reader, state, webhook, notice)
            check_allowed(webhook.url, self._settings.allowed if self._settings else ())
        except NotFoundError:
            return
        except InvalidRequestError as error:
            raise ApplicationError(str(error), non_retryable=True) from None
        assert self._settings
        id = "msg_" + hashlib.sha256(str(info.workflow_id).encode()).hexdigest()[:32]
        content = to_json(body).encode()
        secret = self._settings.secret
        await _post(webhook, content, _credentials(webhook, secret) | sign(secret, id, content))


def _credentials(webhook: Webhook, secret: str) -> dict[str, str]:
    from strands_belay.app.credentials import decrypt

    if not webhook.encrypted_headers:
        return webhook.headers
    if (headers := decrypt(webhook, secret)) is None:
        # In a rolling deploy, the next try may reach a worker that has the right secret.
        raise _failure("The webhook's credentials were encrypted for another webhook secret.")
    return headers


async def _body(reader: RunReader, state: State, webhook: Webhook, notice: Notice) -> Json:
    if webhook.format != "belay":
        from strands_belay.a2a.push import push_body

        belay = Belay(activity.client(), task_queue=activity.info().task_queue, owner=state.owner)
        return await push_body(belay, state, webhook)
    progress = owners.seen_by(state.owner, readings.progress(state))
    data = progress.model_dump(include={"id", "agent", "conversation", "owner"})
    if notice.question:
        asked = await lookups.asking(reader, notice.question)
        data |= {"status": "waiting", "interrupts": asked.wire()["interrupts"]}
        return {"type": "run.waiting", "timestamp": asked.time.isoformat(), "data": data}
    result = owners.seen_by(state.owner, readings.result(state))
    if size_of([result.text, result.output]) > sizes.NOTE:
        clip = {"text": result.text[: sizes.NOTE // 4], "output": None, "clipped": True}
        result = result.model_copy(update=clip)
    data |= {"status": result.status, "result": result.model_dump(exclude={"error_stack"})}
    return {"type": "run.finished", "timestamp": progress.updated_at.isoformat(), "data": data}


async def _post(webhook: Webhook, content: bytes, proofs: dict[str, str]) -> None:
    """An address can hold a secret, so no error or log line quotes it."""
    import httpx

    headers = {"content-type": "application/json", **proofs}
    timeouts = {"timeout": httpx.Timeout(_TIMEOUT_SECONDS).as_dict()}
    request = httpx.Request(
        "POST", webhook.url, content=content, headers=headers, extensions=timeouts
    )
    try:
        # A transport follows no redirect, reads no reply's body and logs no address.
        async with httpx.AsyncHTTPTransport() as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
    except httpx.HTTPError as error:
        raise _failure(f"The webhook failed with {type(error).__name__}.") from None
    if not response.is_success:
        message = f"The webhook's receiver answered {response.status_code}."
        raise _failure(message, is_final=response.status_code == _GONE)


def _failure(message: str, *, is_final: bool = False) -> ApplicationError:
    """A receiver's fault gets one line in the log, and no traceback."""
    info = activity.info()
    logger.warning("Try %d of %s: %s", info.attempt, info.workflow_id, message)
    return ApplicationError(
        message, non_retryable=is_final, category=ApplicationErrorCategory.BENIGN
    )
