"""Reaches what Strands keeps in memory: an archive, offloaded results and a memory buffer."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from strands import Agent
from strands.memory import MemoryManager
from strands.vended_plugins import context_offloader

from strands_belay.engine.internals import manifest

_FEATURE = "archives and memory"


def is_in_memory(storage: Any) -> bool:
    return getattr(storage, "_ephemeral", None) is not None


def place_of(storage: Any) -> tuple[dict[str, bytes], str]:
    """The dict behind a view of an `InMemoryStorage`, and the prefix of the view's keys."""
    prefix = ""
    while not hasattr(storage, "_store"):
        prefix, storage = storage._prefix + prefix, storage._storage
    return storage._store, storage._prefix + prefix


# The archive of `context_manager=`.


def archive_of(agent: Agent) -> Any:
    if agent.context_manager is None:
        return None
    manifest.require(_FEATURE)
    return agent.context_manager._archive_for(agent)


def storage_of(archive: Any) -> Any:
    return archive._storage


def is_scoped_by_the_app(archive: Any) -> bool:
    """The app gave it a namespace, which other agents can share. Any other has keys of its own."""
    return archive._storage is archive._base_storage or archive._session_id is None


def replace_storage(archive: Any, storage: Any) -> None:
    if is_scoped_by_the_app(archive):
        archive._session_id = None
    archive._storage = storage


def use_session_id(agent: Agent, session_id: str) -> None:
    """An archive's keys start with its agent's session id, which is random without a manager."""
    archive, agent._session_id = archive_of(agent), session_id
    if archive._session_id != session_id:
        vars(archive).update(vars(type(archive)(archive._base_storage, session_id, agent.agent_id)))


def archived_form(block: Any) -> bytes:
    from strands._context_manager.archive import _encode

    return _encode(block)


@functools.cache
def after_strategies(function: Callable[[Any], Awaitable[None]]) -> None:
    """`function` is given an archive's storage whenever a context manager may have cut messages."""
    from strands._context_manager.context_manager import ContextManager

    def wrap(kind: type, name: str, agent_in: Callable[..., Agent]) -> None:
        original = getattr(kind, name)

        @functools.wraps(original)
        async def method(*args: Any, **kwargs: Any) -> Any:
            result = await original(*args, **kwargs)
            if archive := archive_of(agent_in(*args)):
                await function(archive._storage)
            return result

        setattr(kind, name, method)

    wrap(ContextManager, "_run_strategies", lambda manager, agent, *_: agent)
    # A strategy can also cut a message in a hook, as the message is added.
    wrap(Agent, "_append_messages", lambda agent, *_: agent)


# `ContextOffloader`.


def offloader_of(agent: Agent) -> Any:
    if plugin := agent._plugin_registry._plugins.get("context_offloader"):
        manifest.require(_FEATURE)
    return plugin


def offloaders_storage(plugin: Any, agent: Agent) -> Any:
    return plugin._storage_for_agent(agent)


def give_offloader(plugin: Any, agent: Agent, storage: Any) -> None:
    """Set it for this agent alone, since the plugin may be shared."""
    from strands.storage.storage import _NamespacedStorage

    if not hasattr(plugin._storage, "for_sandbox"):
        # The plugin looks for an agent's own storage only if its storage has that method.
        plugin._storage = _NamespacedStorage(plugin._storage, "")
    plugin._storage_by_agent[agent] = storage


def references_in(storage: context_offloader.InMemoryStorage) -> dict[str, tuple[bytes, str, int]]:
    """By reference: the content, its type, and the cycle in which it was last used."""
    return storage._store


def read_ages(plugin: Any, agent: Agent) -> dict[str, Any]:
    """What the plugin needs, beside the contents, to name and evict them as it would have."""
    if isinstance(storage := plugin._storage, context_offloader.InMemoryStorage):
        used = {name: [kind, cycle] for name, (_, kind, cycle) in list(storage._store.items())}
        return {"count": storage._counter, "now": storage._current_cycle, "types": used}
    return {"used": dict(plugin._stored_cycles.get(agent, {}))}


def load_ages(plugin: Any, agent: Agent, ages: dict[str, Any]) -> None:
    if not isinstance(storage := plugin._storage, context_offloader.InMemoryStorage):
        plugin._stored_cycles[agent] = dict(ages.get("used", {}))
    elif "types" in ages:
        storage._counter, storage._current_cycle = ages["count"], ages["now"]
        storage._store = {
            name: (storage._store.get(name, (b"",))[0], kind, cycle)
            for name, (kind, cycle) in ages["types"].items()
        }


# A `MemoryManager`'s buffer.


class Buffered(NamedTuple):
    number: int
    message: Any


def coordinator_of(agent: Agent) -> Any:
    """The object that holds the buffer. It is None unless a store extracts memories."""
    for plugin in agent._plugin_registry._plugins.values():
        if isinstance(plugin, MemoryManager):
            manifest.require(_FEATURE)
            return plugin._coordinator
    return None


def buffered_from(coordinator: Any, first: int) -> list[Buffered]:
    """Blocks that no store would be given, such as tool results by default, are left out."""
    filters = [set(config.filter.exclude) for config in coordinator._configs.values()]
    unwanted = set.intersection(*filters)
    found = []
    for it in list(coordinator._pending):
        if it.seq >= first:
            content = [part for part in it.message["content"] if unwanted.isdisjoint(part)]
            found.append(Buffered(it.seq, {**it.message, "content": content}))
    return found


def next_number(coordinator: Any) -> int:
    return int(coordinator._next_seq)


def marks_of(coordinator: Any) -> dict[str, int]:
    """By each store's name: the number of the last message that it has, or is being sent."""
    return {store.name: coordinator._marks[id(store)] for store in coordinator._stores}


def load_buffer(coordinator: Any, buffer: list[Buffered], marks: dict[str, int], next: int) -> None:
    from strands.memory.extraction.coordinator import _Buffered

    coordinator._pending = [_Buffered(*it) for it in buffer]
    coordinator._marks = {id(store): marks.get(store.name, -1) for store in coordinator._stores}
    coordinator._next_seq = next


def around_saves(coordinator: Any, wrapper: Callable[..., Awaitable[None]]) -> None:
    """`wrapper` is given a store's name, and the function that sends that store its next batch."""

    async def extract(store: Any, *args: Any) -> None:
        await wrapper(store.name, lambda: type(coordinator)._extract(coordinator, store, *args))

    coordinator._extract = extract
