"""A2A's push notifications, as a kind of webhook."""

from a2a.compat.v0_3.conversions import to_compat_task
from a2a.types import StreamResponse, TaskPushNotificationConfig
from a2a.utils.errors import InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict

from strands_belay.a2a.task import TaskView
from strands_belay.app import credentials
from strands_belay.client import Belay
from strands_belay.contract import owners, sizes
from strands_belay.contract.journal.state import State
from strands_belay.contract.requests.webhooks import Webhook
from strands_belay.contract.wire import Json

_MAX_CONFIG = 8 * sizes.KIB


def webhook_of(config: TaskPushNotificationConfig, version: str, gateway: str, key: str) -> Webhook:
    """`key` is the workers' public key. What is kept in the clear holds no credential."""
    headers = {"X-A2A-Notification-Token": config.token} if config.token else {}
    if (proof := config.authentication).credentials:
        headers["Authorization"] = f"{proof.scheme} {proof.credentials}".strip()
    if config.ByteSize() > _MAX_CONFIG:
        raise InvalidParamsError("A push notification config is limited to 8 KiB.")
    if not all(it.isascii() and it.isprintable() and it == it.strip() for it in headers.values()):
        raise InvalidParamsError("A push notification's token and credentials must be plain ASCII.")
    given = _without_credentials(MessageToDict(config))
    given.pop("taskId", None)
    given.setdefault("id", "default")
    fields = {"url": config.url, "format": f"a2a-{version}", "a2a": given, "gateway": gateway}
    if headers:
        fields["encrypted_headers"] = credentials.encrypt(headers, config.url, key)
    return Webhook.parse(fields, "push notification config")


def config_of(webhook: Webhook, task_id: str) -> TaskPushNotificationConfig:
    return ParseDict(_without_credentials(webhook.a2a), TaskPushNotificationConfig(task_id=task_id))


def _without_credentials(config: Json) -> Json:
    kept = {name: it for name, it in config.items() if name not in ("token", "authentication")}
    scheme = config.get("authentication", {}).get("scheme")
    return kept | ({"authentication": {"scheme": scheme}} if scheme else {})


async def push_body(belay: Belay, state: State, webhook: Webhook) -> Json:
    """The task as it stands now, less its history."""
    id = state.id.removeprefix(owners.prefix(state.owner))
    view = await TaskView.open(belay, state.agent, id, webhook.gateway)
    await view.catch_up(with_history=False)
    task = view.task()
    del task.history[:]
    if webhook.format == "a2a-0.3":
        return to_compat_task(task).model_dump(mode="json", by_alias=True, exclude_none=True)
    return MessageToDict(StreamResponse(task=task))
