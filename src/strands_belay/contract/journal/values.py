"""A typed view of `AgentRecord.values`, and the one list of the keys that it can hold.

The stored form is a flat dict, so that a change is small. Stored histories hold these keys, so
none may change.
"""

from typing import Any, Generic, Self, TypeVar, overload

from strands_belay.contract.journal import state
from strands_belay.contract.journal.state import Checkpoint
from strands_belay.contract.wire import Json

T = TypeVar("T")

HELD = "held"
"""Keys that start with this and a dot are held data. See `engine/state/held/record.py`."""


class Key(Generic[T]):
    """One value. It reads as None while it is missing, and setting an empty value leaves it out."""

    def __init__(self, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, values: None, kind: type) -> Self: ...
    @overload
    def __get__(self, values: "Values", kind: type) -> T | None: ...
    def __get__(self, values: Any, kind: type) -> Any:
        return self if values is None else values.stored.get(self.name)

    def __set__(self, values: "Values", value: T | None) -> None:
        if value:
            values.stored[self.name] = value
        else:
            values.stored.pop(self.name, None)


class Keys(Generic[T]):
    """A dict whose items are stored one by one, each under the prefix and its own key."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    @overload
    def __get__(self, values: None, kind: type) -> Self: ...
    @overload
    def __get__(self, values: "Values", kind: type) -> dict[str, T]: ...
    def __get__(self, values: Any, kind: type) -> Any:
        if values is None:
            return self
        items, prefix = list(values.stored.items()), self.prefix
        return {key.removeprefix(prefix): it for key, it in items if key.startswith(prefix)}

    def __set__(self, values: "Values", items: dict[str, T]) -> None:
        values.stored.update({self.prefix + key: item for key, item in items.items()})


class Values:
    def __init__(self, stored: Json | None = None) -> None:
        self.stored: Json = {} if stored is None else stored

    @classmethod
    def of(cls, checkpoint: Checkpoint, source: str) -> Self:
        return cls(checkpoint.record_of(source).values)

    @property
    def is_of_an_agent_that_ran(self) -> bool:
        """A `once` function's record is not, nor is one that only holds a stopped prompt."""
        return self.manager is not None

    @property
    def is_in_an_invocation(self) -> bool:
        return any(key.startswith(state.PER_INVOCATION) for key in list(self.stored))

    # What an agent keeps from one invocation to the next.
    manager = Key[Json]("manager")
    """The state of its conversation manager."""
    replaced_manager = Key[Json]("replaced_manager")
    """That of the one it was built with, if it has another now. Its hooks are still registered."""
    model_state = Key[Json]("model")
    system_prompt = Key[Any]("system_prompt")
    agent_state = Keys[Any]("state.")
    is_an_overlay = Key[bool]("overlay")
    """`agent_state` holds only what changed. Format 1 lacks this, and recorded all of it."""
    deleted_state = Key[dict[str, bool]]("deleted")
    order_of_state = Key[list[str]]("order")
    added_tools = Key[dict[str, str | None]]("added_tools")
    """By name: the module or file that has the tool."""
    removed_tools = Key[list[str]]("removed_tools")
    order_of_tools = Key[list[str]]("order_of_tools")
    """Only if it is not that of the built tools followed by the added ones."""
    ended_tasks = Key[list[Json]]("ended_tasks")
    """The background tasks whose results are yet to be delivered, if `agent_state` lacks them."""
    metrics = Keys[Any]("metrics.")
    """The totals in its `event_loop_metrics`."""
    kept_messages = Key[list[Any]]("kept")
    """The slices of what every attempt builds the same that come before the recorded messages."""
    edited = Keys[Any]("edited.")
    """By their place among a call's earlier messages and its prompt: those edited in place."""
    prompt_ids = Key[dict[str, int]]("prompt_ids")
    """By the id of each message that holds a call's prompt: that same place."""
    fields = Keys[Any]("field.")
    """A swarm's shared context. Formats 1 and 2 also have a custom node's attributes here."""
    built_by = Key[str]("built_by")
    """For an agent that a run built and that outlives it: the process that last built it."""
    is_unstored = Key[bool](state.UNSTORED)

    # How far its open invocation has got.
    fired_hooks = Keys[Any]("invocation.hooks.")
    choices = Keys[Json]("invocation.choice.")
    raised = Keys[list[str]]("invocation.raised.")
    loop = Key[Json]("invocation.loop")
    usage = Key[list[Any]]("invocation.usage")
    """That of the request. In formats 1 and 2, that of the agent's life follows it."""
    is_in_a_cycle = Key[bool]("invocation.cycle")
    goal = Key[Json]("invocation.goal")
    """Only formats 1 and 2 have this. A `GoalLoop`'s attempts are now held data."""
    variables = Key[Json]("invocation.variables")
    """The context variables that hooks have set: values, or else names and checksums."""
    tasks = Keys[Json]("invocation.task.")
    """By id: the background tasks that have not ended."""
    ending = Key[Json]("invocation.ending")
    """The result with which its loop has ended, while it waits for those tasks.

    If a stop came before the pass that a hook had asked for, `resume` has that pass's prompt.
    """
    is_managed = Key[bool]("invocation.managed")
    """The conversation manager has acted on the end of this pass, and must not act on it again."""
    attempt_count = Key[int]("invocation.attempt_count")
    back_off = Key[Json]("invocation.back_off")
    multi_agent = Keys[Any]("invocation.multi_agent.")
    """What an invocation of a graph or a swarm keeps, besides its nodes' results."""
    is_detached = Key[bool]("invocation.detached")
    """The last recorded message is the open reply, which was not in the agent's messages."""
    cut_short = Keys[str]("invocation.cut_short.")
    """By the key of its records: a digest of each tool use whose agents can still carry on."""
    is_refused = Key[bool](state.REFUSED)
    interrupts = Key[Json]("interrupts")

    # One call that a program made. These last for the run.
    call = Key[Json](state.CALL)
    ask = Key[Json](f"{state.CALL}.ask")
    """The parts of what it asked. Format 2 lacks this."""
    course_answers = Key[Json](f"{state.CALL}.answers")
    """What people have said of new calls that might have been this one."""
    job_ended = Key[int](f"{state.CALL}.job_ended")
    ended = Key[int](f"{state.CALL}.ended")
    outcome = Key[Json](f"{state.CALL}.outcome")
    follows = Key[str](f"{state.CALL}.follows")
    """The id of the message that the call's own messages follow."""
    helpers = Key[list[str]](f"{state.CALL}.helpers")
