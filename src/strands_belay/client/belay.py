"""The entry point of the client."""

import builtins
import copy
import uuid
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, Self

from temporalio.client import Client, WorkflowFailureError
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError

from strands_belay.app.spec import check_duration
from strands_belay.client import listing
from strands_belay.client.conversation import Conversation
from strands_belay.client.run import Run
from strands_belay.client.selection import BulkAction, Selection, select
from strands_belay.client.starting import checked_name, launch
from strands_belay.contract import names, owners
from strands_belay.contract.allowances import Spending
from strands_belay.contract.errors import (
    BelayError,
    ForbiddenError,
    InvalidRequestError,
    UnavailableError,
)
from strands_belay.contract.requests.request import DEFAULT_PRIORITY, IfBusy, Limits, Prompt
from strands_belay.contract.views.models import AgentInfo, ConversationSummary, RunSummary, Status
from strands_belay.contract.wire import Json, encode
from strands_belay.history.source import (
    RPC_TIMEOUT,
    describe_queue,
    is_throttling,
    translate_rpc_errors,
)
from strands_belay.retries import retry

_DEFAULT_ADDRESS = "localhost:7233"
_CATALOG_TIMEOUT = timedelta(seconds=5)
_SPEND_TIMEOUT = timedelta(seconds=15)


class Belay:
    """The runs of one task queue. It cannot see or touch any other workflow."""

    def __init__(
        self, client: Client, *, task_queue: str = names.TASK_QUEUE, owner: str | None = None
    ) -> None:
        self.client = client
        self.task_queue = checked_name(task_queue, "task queue")
        self.owner = None if owner is None else checked_name(owner, "owner")
        """None for the operator, who sees the work of every owner."""
        self._operator: str | None = None
        self._running: int | None = None
        """From a gateway's quota. See `Request.running`."""

    def as_owner(self, owner: str) -> "Belay":
        """A client that sees only this owner's work, under ids and names of the owner's own."""
        # A user id that is missing must not pass for the operator.
        checked_name(owner, "owner")
        if self.owner not in (None, owner):
            raise InvalidRequestError("This client acts for one owner, and cannot act for another.")
        acting = copy.copy(self)
        acting.owner, acting._operator = owner, None
        return acting

    def as_operator(self, name: str) -> "Belay":
        """An operator's client whose answers, stops and steers are recorded as `by` this name."""
        if self.owner is not None:
            raise InvalidRequestError("This client acts for an owner, and cannot be the operator.")
        acting = copy.copy(self)
        acting._operator = checked_name(name, "operator's name")
        return acting

    def _with_running(self, running: int | None) -> "Belay":
        """A client whose runs are queued while their owner has this many at work."""
        acting = copy.copy(self)
        acting._running = running
        return acting

    @classmethod
    async def connect(
        cls,
        address: str | None = None,
        *,
        task_queue: str = names.TASK_QUEUE,
        profile: str | None = None,
        **options: Any,
    ) -> Self:
        """Connect by Temporal's own settings: `TEMPORAL_*` variables and its profile file.

        `options` go to `temporalio.client.Client.connect`, such as `data_converter` or `plugins`.
        """
        try:
            config: dict[str, Any] = dict(ClientConfig.load_client_connect_config(profile))
        except (RuntimeError, ValueError, OSError) as error:
            raise InvalidRequestError(f"Temporal's settings are unusable: {error}") from error
        config["target_host"] = address or config.get("target_host") or _DEFAULT_ADDRESS
        try:
            client = await Client.connect(**(config | options))
        except (RuntimeError, ValueError) as error:
            # Temporal's core gives the status of a failed connection only as text.
            if any(f"code: {it}" in str(error) for it in ("Unauthenticated", "PermissionDenied")):
                raise UnavailableError(
                    f"Temporal at {config['target_host']} rejected the credentials. Check that "
                    "TEMPORAL_API_KEY is set, has not expired, and is for TEMPORAL_NAMESPACE."
                ) from error
            raise UnavailableError(
                f"Cannot reach Temporal at {config['target_host']}. Check TEMPORAL_ADDRESS and "
                "its TLS settings, or start a local server with `belay dev APP`."
            ) from error
        return cls(client, task_queue=task_queue)

    async def start(
        self,
        agent: str,
        prompt: Prompt,
        *,
        id: str | None = None,
        timeout: timedelta | None = None,
        conversation: str | None = None,
        if_busy: IfBusy = "queue",
        replace: str | None = None,
        limits: Limits | None = None,
        priority: int = DEFAULT_PRIORITY,
        context: Any = None,
        client_tools: Sequence[Json] = (),
        shared_state: Json | None = None,
        labels: dict[str, str] | None = None,
        notify: str | None = None,
    ) -> Run:
        """Start a run, or attach to the one that this `id` and this same request started.

        `priority` is 1 to 5. Where runs or model calls wait, those with 1 go first.

        `replace` names a turn of the conversation. That turn and all later ones are dropped from
        the context, and stopped if they are open. Their tool calls are not undone.

        Each of `client_tools` has a `name`, a `description` and an `input_schema`. The model's call
        of one becomes a question, and the answer its result.

        `shared_state` becomes the agent's `state["shared"]`. The address `notify` gets a webhook
        when the run asks a question, and when it ends. A listing can filter by its `labels`.
        """
        return await launch(
            self,
            id,
            timeout,
            agent=agent,
            prompt=prompt,
            conversation=self._qualified(conversation, "conversation"),
            if_busy=if_busy,
            replace=self._qualified(replace, "run id to replace"),
            limits=limits,
            priority=priority,
            running=self._running,
            context=context,
            client_tools=client_tools,
            shared_state=encode(shared_state),
            labels={} if labels is None else labels,
            notify=notify,
        )

    def get(self, id: str) -> Run:
        """A handle on a run. Whether it exists shows at the first call."""
        return Run(self, id)

    def conversation(self, name: str) -> Conversation:
        """A handle on a conversation. A first turn, or `create`, makes it exist."""
        return Conversation(self, name)

    def conversations(self, *, agent: str | None = None) -> AsyncIterator[ConversationSummary]:
        """Open conversations first, then closed ones. Sort by `updated_at` for the most recent."""
        return listing.everything(partial(self.conversations_page, agent=agent))

    async def conversations_page(
        self, *, agent: str | None = None, size: int = 50, token: str | None = None
    ) -> tuple[builtins.list[ConversationSummary], str | None]:
        """Up to `size` rows of `conversations`, and a token, as `list_page` gives them."""
        return await listing.conversations(self, agent, size, token)

    async def select(
        self,
        *,
        status: Status | None = None,
        agent: str | None = None,
        conversation: str | None = None,
        since: timedelta | None = None,
        action: BulkAction | None = None,
        **filters: Any,
    ) -> Selection:
        """The runs that match every filter now, to look over and then to stop or resume.

        `since` keeps those that are open, or that ended no longer ago than that. The other
        `filters` are those of `list`. With an `action`, the list for the other one is left empty,
        which spares a stop the reading of every run that could be resumed.
        """
        wanted = listing.RunFilter(status=status, agent=agent, conversation=conversation, **filters)
        if since is not None:
            check_duration("since", since)
        return await select(self, wanted, since, action)

    def list(
        self,
        *,
        status: Status | None = None,
        agent: str | None = None,
        conversation: str | None = None,
        **filters: Any,
    ) -> AsyncIterator[RunSummary]:
        """Runs that match every filter: open ones first, then by their end, newest first.

        The other `filters` are `owner`, `labels`, `search` (a part of the id or of a label's
        value), `version`, `started_after`, `started_before`, `needs_attention`, `parent` and
        `resumes`.
        """
        filters |= {"status": status, "agent": agent, "conversation": conversation}
        return listing.everything(partial(self.list_page, **filters))

    async def list_page(
        self,
        *,
        status: Status | None = None,
        agent: str | None = None,
        conversation: str | None = None,
        size: int = 50,
        token: str | None = None,
        **filters: Any,
    ) -> tuple[builtins.list[RunSummary], str | None]:
        """Up to `size` rows of `list`, and the token for the next page if there may be one.

        A page can be short, or empty, and still have a token: one call scans only so many runs.
        """
        if filters.get("owner") is not None:
            checked_name(filters["owner"], "owner")
        wanted = listing.RunFilter(status=status, agent=agent, conversation=conversation, **filters)
        return await listing.runs(self, wanted, size, token)

    async def agents(self) -> builtins.list[AgentInfo]:
        """Ask a worker which agents and pipelines it offers."""
        offered = await self._ask_a_worker("agents", names.CATALOG_WORKFLOW, _CATALOG_TIMEOUT)
        return [AgentInfo.model_validate(info) for info in offered]

    async def spend(self, owner: str | None = None) -> Spending:
        """What an owner has used in this period, their limit, and when it starts afresh.

        An owner's client needs no name. It asks a worker, which has the app's `owner_limits`.
        """
        owner = self.owner if owner is None else checked_name(owner, "owner")
        if owner is None:
            raise InvalidRequestError("Name the owner. The operator's own runs have no allowance.")
        if self.owner not in (None, owner):
            raise ForbiddenError("Only the operator can read another owner's spending.")
        found = await self._ask_a_worker("spending", names.SPEND_WORKFLOW, _SPEND_TIMEOUT, owner)
        return Spending.model_validate(found)

    async def _ask_a_worker(self, what: str, workflow: str, timeout: timedelta, *args: Any) -> Any:
        try:
            with translate_rpc_errors(what):
                handle = await self.client.start_workflow(
                    workflow,
                    args=args,
                    id=f"belay-catalog:{uuid.uuid4().hex}",
                    task_queue=self.task_queue,
                    execution_timeout=timeout,
                    rpc_timeout=RPC_TIMEOUT,
                )
                return await retry(
                    handle.result, when=is_throttling, give_up_after=RPC_TIMEOUT.total_seconds()
                )
        except WorkflowFailureError as error:
            if isinstance(cause := getattr(error.cause, "cause", None), ApplicationError):
                raise BelayError(f"The worker cannot read the {what}: {cause.message}") from error
            raise UnavailableError(
                f"No Belay worker answered on the task queue {self.task_queue!r}. "
                "Start one with `belay worker APP`."
            ) from error

    async def workers(self) -> builtins.list[str]:
        """Who has polled the task queue lately. Temporal remembers a worker for five minutes."""
        reply = await describe_queue(
            self.client, self.task_queue, "activity", retry=True, timeout=RPC_TIMEOUT
        )
        return [poller.identity for poller in reply.pollers]

    def _known_as(self, workflow_id: str) -> str:
        return workflow_id.removeprefix(owners.prefix(self.owner))

    def _qualified(self, name: str | None, what: str) -> str | None:
        return None if name is None else owners.qualify(self.owner, checked_name(name, what))
