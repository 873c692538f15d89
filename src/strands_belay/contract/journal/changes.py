"""The difference between two checkpoints. A turn stores this, and not its whole context."""

from collections.abc import Container, Mapping
from typing import Any

from strands_belay.contract.journal import messages
from strands_belay.contract.journal.state import AgentRecord, Checkpoint
from strands_belay.contract.wire import Json, Wire, is_same

_PLACEHOLDER: Json = {"role": "assistant", "content": []}


class AgentChange(Wire):
    messages: list[Any] | None = None
    """The new list, in which `[start, end]` stands for a slice of the old one."""
    drop: list[str] = []
    put: Json = {}
    extend: dict[str, list[Any]] = {}
    results: Json = {}
    stop_reason: str = "tool_use"


class Change(Wire):
    agents: dict[str, AgentChange] = {}
    removed: list[str] = []
    rest: Json | None = None
    """Every field of the checkpoint but `agents`, if any of them has changed."""

    def added_messages(self, source: str) -> list[Json]:
        items = self.agents.get(source, AgentChange()).messages or []
        return [item for item in items if not isinstance(item, list)]


def outline(lengths: Mapping[str, int], asked: int, format: int, queue: str = "") -> Checkpoint:
    """A stand-in for a context: no values, and a placeholder for each message.

    A journal refers to messages by position, so it folds over this as it does over the context.
    """
    agents = {source: AgentRecord(messages=[_PLACEHOLDER] * n) for source, n in lengths.items()}
    return Checkpoint(agents=agents, asked=asked, format=format, queue=queue)


def diff(old: Checkpoint, new: Checkpoint, *, spell_out_ends: bool = False) -> Change:
    """What `apply` needs to turn `old` into `new`.

    With `spell_out_ends`, an agent that has changed gets its last reply and all that follows it
    written out. The fold looks at those, so a change that is applied to an outline needs them.
    """
    agents = {}
    for source, record in new.agents.items():
        before = old.record_of(source)
        change = _diff_agent(before, record, spell_out_ends=False)
        if change != AgentChange() or source not in old.agents:
            agents[source] = _diff_agent(before, record, True) if spell_out_ends else change
    rest = _rest(new)
    return Change(
        agents=agents,
        removed=[source for source in old.agents if source not in new.agents],
        rest=None if is_same(rest, _rest(old)) else rest,
    )


def apply(old: Checkpoint, change: Change) -> Checkpoint:
    """A new checkpoint. It shares messages and values with `old`, so nothing may change those."""
    new = Checkpoint.model_validate(_rest(old) if change.rest is None else change.rest)
    for source in dict.fromkeys([*old.agents, *change.agents]):
        if source not in change.removed:
            before = old.record_of(source)
            new.agents[source] = _apply_agent(before, change.agents.get(source, AgentChange()))
    return new


def diff_values(old: Json, new: Json, leave: Container[str] = ()) -> Json:
    """Those of `put`, `extend` and `drop` that it takes to turn `old` into `new`.

    The keys in `leave` are neither compared nor dropped.
    """
    put, extend = {}, {}
    for key, value in new.items():
        before = old.get(key)
        if key in leave or (key in old and is_same(before, value)):
            continue
        lists = isinstance(before, list) and isinstance(value, list)
        if lists and is_same(value[: len(old[key])], before):
            extend[key] = value[len(old[key]) :]
        else:
            put[key] = value
    drop = [key for key in old if key not in new and key not in leave]
    return {name: it for name, it in {"put": put, "extend": extend, "drop": drop}.items() if it}


def _rest(checkpoint: Checkpoint) -> Json:
    return checkpoint.model_dump(exclude={"agents"}, exclude_defaults=True)


def _apply_agent(old: AgentRecord, change: AgentChange) -> AgentRecord:
    dropped = set(change.drop)
    values = {key: value for key, value in old.values.items() if key not in dropped} | change.put
    for key, tail in change.extend.items():
        values[key] = values.get(key, []) + tail
    said = (
        old.messages if change.messages is None else messages.patch(old.messages, change.messages)
    )
    return AgentRecord(
        messages=list(said),
        values=values,
        results=dict(change.results),
        stop_reason=change.stop_reason,
    )


def _diff_agent(old: AgentRecord, new: AgentRecord, spell_out_ends: bool) -> AgentChange:
    end = len(new.messages)
    if spell_out_ends:
        end = max((n for n, it in enumerate(new.messages) if it["role"] != "user"), default=0)
    items = [*messages.diff(old.messages, new.messages[:end], is_same), *new.messages[end:]]
    is_unchanged = items == ([[0, len(old.messages)]] if old.messages else [])
    kept = [key for key in old.values if key in new.values]
    # An agent sees the order of its state's keys, and only a fresh start can change that.
    is_reordered = kept != list(new.values)[: len(kept)]
    afresh = {"drop": list(old.values), "put": new.values}
    return AgentChange(
        messages=None if is_unchanged else items,
        results=new.results,
        stop_reason=new.stop_reason,
        **(afresh if is_reordered else diff_values(old.values, new.values)),
    )
