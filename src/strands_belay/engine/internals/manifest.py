"""Every private name, private module and string of another library that Belay relies on.

Each line gives an owner, as `pkgutil.resolve_name` reads it, and what Belay needs of that owner:

    name        an attribute of the module or class
    self.name   a field that the class's methods keep on its objects
    'text'      a string in the code of the class or function

Without the core no plugin can be made. Any other feature calls `require` where it is used.
Import a private module inside the function that needs it, so that its absence gives this error.
"""

import functools
import inspect
import pkgutil
import platform
from collections.abc import Iterator
from importlib.metadata import version
from types import CodeType
from typing import Any

from strands_belay.contract.errors import InvalidRequestError

CORE = "agents"
MANIFEST = {
    CORE: {
        "strands:Agent": (
            "_execute_event_loop_cycle self._cancel_message self._checkpointing "
            "self._default_structured_output_model self._deferred_cancel self._interrupt_state "
            "self._aux_model self._plugin_registry self._retry_strategy self._session_id "
            "self._session_manager self._intervention_registry self._middleware_registry"
        ),
        "strands:ModelRetryStrategy": (
            "self._current_attempt self._first_failure_at self._last_delay self._max_attempts "
            "self._backwards_compatible_event_to_yield"
        ),
        "strands._async": "is_run_async_bridge",
        "strands.agent._agent_as_tool:_AgentAsTool": "agent 'agent'",
        "strands._context_manager": "",
        "strands.agent._agent_delegation": "AgentDelegation",
        "strands.agent.conversation_manager:SlidingWindowConversationManager": (
            "self._model_call_count"
        ),
        "strands.agent.conversation_manager:SummarizingConversationManager": (
            "self._summary_message"
        ),
        "strands.hooks:HookRegistry": "self._registered_callbacks",
        "strands.interventions.registry:InterventionRegistry": "self._handlers",
        "strands.middleware._registry:MiddlewareRegistry": "self._handlers",
        "strands.plugins:Plugin": "self._hooks self._tools",
        "strands.tools.decorator:FunctionToolMetadata": "self._context_param",
        "strands.agent.invocation_context:InvocationContext": (
            "_has_limit self._structured_output_failures self._usage_by_model"
        ),
        "strands.agent.state:AgentState": "_get_version",
        "strands.event_loop.event_loop:_build_checkpoint_stop_event": "'checkpoint'",
        "strands.hooks:AfterModelCallEvent": "_next_attempt_count attempt_count",
        "strands.hooks:BeforeToolCallEvent": "'v1:before_tool_call:'",
        "strands.hooks:BeforeToolsEvent": "'v1:before_tools:'",
        "strands.interrupt": "_InterruptState",
        "strands.interrupt:_InterruptState": (
            "deactivate self.activated self.interrupts self.pending_tool_execution"
        ),
        "strands.middleware:ExecuteToolContext": "'v1:middleware_execute_tool:'",
        "strands.models._model_proxy:ModelProxy": "stream self._agent self._model",
        "strands.plugins._discovery": "_discover_methods",
        "strands.plugins.registry:_PluginRegistry": "self._plugins",
        "strands.retry.model_retry_strategy": "_wait_for_retry_delay",
        "strands.telemetry.metrics:EventLoopMetrics": "_metrics_client",
        "strands.tools.decorator:DecoratedFunctionTool": "self._metadata self._tool_func",
        "strands.tools.executors._executor:ToolExecutor": "_should_retry",
        "strands.tools.registry:ToolRegistry": "self._tool_providers",
        "strands.tools.structured_output._structured_output_context:StructuredOutputContext": (
            "set_forced_mode self.structured_output_model self.tool_choice"
        ),
        "strands.tools.structured_output._structured_output_tool:StructuredOutputTool": (
            "'structured_output'"
        ),
        "strands.tools.tools:PythonAgentTool": "self._tool_func",
        "strands.types._events:EventLoopStopEvent": "'stop'",
        "strands.types._events:ToolInterruptEvent": "'tool_interrupt_event'",
        "strands.types._events:ToolStreamEvent": "'tool_stream_event' 'data'",
    },
    "archives and memory": {
        "strands:Agent": "_append_messages",
        "strands._context_manager.archive": "_encode",
        "strands._context_manager.archive:Archive": (
            "self._base_storage self._session_id self._storage"
        ),
        "strands._context_manager.context_manager:ContextManager": "_archive_for _run_strategies",
        "strands.memory:MemoryManager": "self._coordinator",
        "strands.memory.extraction.coordinator": "_Buffered",
        "strands.memory.extraction.coordinator:ExtractionCoordinator": (
            "_extract self._configs self._marks self._next_seq self._pending self._stores"
        ),
        "strands.storage:InMemoryStorage": "_ephemeral self._prefix self._store",
        "strands.storage.storage": "_NamespacedStorage",
        "strands.vended_plugins.context_offloader:ContextOffloader": (
            "_storage_for_agent self._storage self._storage_by_agent self._stored_cycles"
        ),
        "strands.vended_plugins.context_offloader:InMemoryStorage": (
            "self._counter self._current_cycle self._store"
        ),
    },
    "sessions": {
        "strands.session:FileSessionManager": "_get_message_path",
        "strands.session:S3SessionManager": "_get_message_path",
        "strands.session.snapshot_session_manager": "_multi_agent_latest_key _snapshot_key",
        "strands.session:RepositorySessionManager": "self._held_records self._latest_agent_message",
        "strands.session:SnapshotSessionManager": (
            "_on_message_added _save_latest _save_multi_agent_latest _save_on_completion "
            "self._raw_storage self._storage"
        ),
    },
    "MCP tools": {
        "strands.tools.mcp:MCPClient": (
            "_is_session_active self._background_thread_event_loop self._transport_callable"
        ),
    },
    "swarms": {
        "strands.multiagent:Swarm": "'handoff_to_agent'",
        "strands.multiagent.swarm:SwarmNode": "self._initial_messages",
    },
    "node timeouts": {
        "strands.multiagent.graph:Graph": (
            "_execute_node _handle_node_timeout _stream_node_to_queue"
        ),
        "strands.multiagent:Swarm": "_stream_with_timeout",
    },
    "GoalLoop": {
        "strands.vended_plugins.goal:GoalLoop": "self._runs",
        "strands.vended_plugins.goal.plugin": "_RunState",
        "strands.vended_plugins.goal.plugin:_RunState": (
            "self.attempts self.initial_snapshot self.start_time"
        ),
    },
    "background tasks": {
        "strands:Agent": "self._background_tasks",
        "strands.background_tasks._background_tasks": "_BackgroundTasks",
        "strands.background_tasks._background_tasks:_BackgroundTasks": (
            "submit_tool_call _store_task _task_snapshots self._manager self._tasks "
            "self._tasks_lock"
        ),
        "strands.background_tasks._errors": "BackgroundTaskNotFoundError",
        "strands.background_tasks._runtime": "get_background_task_runtime",
        "strands.background_tasks.in_process._engine:InProcessTaskEngine": (
            "_schedule_task _timeout_task self._active_executions self._tasks self._timeout"
        ),
        "strands.background_tasks.in_process._manager": "_LiveToolExecution",
        "strands.background_tasks.in_process._manager:_BackgroundToolContext": "self._task_id",
        "strands.background_tasks.in_process._manager:InProcessTaskManager": (
            "_handle_task_updated self._engine self._executions self._has_tasks self._runtime "
            "self._task_id_by_submission"
        ),
        "strands.tools.executors._executor:ToolExecutor": "_execute_background",
    },
    "prices": {"strands.models._provider_name": "_model_key"},
    "quick copies": {
        "strands.event_loop.event_loop": "copy",
        "strands.event_loop.streaming": "copy",
    },
    "direct tool calls": {"strands:Agent.ToolCaller": "__getattr__ _agent"},
    "Bedrock models": {
        "botocore.awsrequest:AWSHTTPConnection": "getresponse request",
        "botocore.awsrequest:AWSHTTPSConnection": "getresponse request",
    },
    "pipelines": {
        "temporalio.workflow": "_Definition",
        "temporalio.workflow:_Definition": "from_class",
    },
    "replays with a codec": {
        "temporalio.bridge.worker": "CommandAwarePayloadVisitor",
        "temporalio.worker:Worker": "self._workflow_worker",
        "temporalio.worker._workflow:_WorkflowWorker": (
            "_create_workflow_instance self._data_converter"
        ),
    },
    "an app's own activities": {
        "temporalio.activity": "_Definition",
        "temporalio.activity:_Definition": "from_callable",
    },
    "futures": {"concurrent.futures._base": "_yield_finished_futures"},
    "loop callbacks": {"asyncio.events:Handle": "_run _context"},
    "process pools": {
        "multiprocessing.pool:Pool": "self._cache",
        "multiprocessing.pool:MapResult": "_set self._number_left",
        "multiprocessing.pool:IMapIterator": "_set self._index",
    },
    "scripts": {
        "concurrent.futures.thread": "_threads_queues",
        "threading:Thread": "self._daemonic",
    },
}
KNOWN_TO_WORK = {
    "strands": ("strands-agents", "1.70.0"),
    "temporalio": ("temporalio", "1.38.0"),
    "botocore": ("botocore", "1.45.8"),
}
"""By package: its name on PyPI, and a release that CI tests."""


def require(feature: str) -> None:
    if gone := missing(feature):
        raise refusal(feature, f"it lacks {', '.join(gone)}")


def refusal(feature: str, reason: str) -> InvalidRequestError:
    package = next(iter(MANIFEST[feature])).replace(":", ".").partition(".")[0]
    installed, way_out = f"Python {platform.python_version()}", "use an earlier Python"
    if package in KNOWN_TO_WORK:
        name, release = KNOWN_TO_WORK[package]
        installed, way_out = f"{name} {version(name)}", f"install {name}=={release}"
    return InvalidRequestError(
        f"Belay does not support {feature} on {installed}: {reason}. "
        f"Upgrade strands-belay, or {way_out}."
    )


@functools.cache
def missing(feature: str) -> tuple[str, ...]:
    gone = []
    for path, needs in MANIFEST[feature].items():
        try:
            owner = pkgutil.resolve_name(path)
        except (AttributeError, ImportError):
            gone.append(path)
        else:
            gone += [f"{need} in {path}" for need in needs.split() if not _has(owner, need)]
    return tuple(gone)


def _has(owner: Any, need: str) -> bool:
    if need.startswith("self."):
        return any(need.removeprefix("self.") in code.co_names for code in _code_of(owner))
    if need.startswith("'"):
        # Python keeps the keys of a dict literal together, in a tuple.
        constants = (it for code in _code_of(owner) for it in code.co_consts)
        return any(need[1:-1] in (it if isinstance(it, tuple) else (it,)) for it in constants)
    return hasattr(owner, need)


def _code_of(owner: Any) -> Iterator[CodeType]:
    """Fields are looked for in code, since an object such as an MCP client is costly to build."""
    members = [it for kind in getattr(owner, "__mro__", ()) for it in vars(kind).values()]
    for member in members or [owner]:
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function):
            yield inspect.unwrap(function).__code__
