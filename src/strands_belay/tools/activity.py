"""`activity_tool`: any Temporal activity as a Strands tool."""

import asyncio
import dataclasses
import functools
import inspect
from collections.abc import AsyncGenerator, Callable
from datetime import timedelta
from typing import Any

import strands
import temporalio.api.common.v1
from strands.middleware import ToolResultEvent
from strands.types.tools import AgentTool
from temporalio.common import RetryPolicy

from strands_belay.app.spec import check_duration
from strands_belay.app.toolcall import Journaled, current_call
from strands_belay.contract import sizes
from strands_belay.contract.errors import BelayError, InvalidRequestError
from strands_belay.contract.journal import messages
from strands_belay.contract.journal.state import ActivityCall
from strands_belay.contract.requests.client_tools import ClientTool, as_tool_result
from strands_belay.contract.requests.request import check_id
from strands_belay.contract.wire import Json, decode, encode, size_of
from strands_belay.engine.internals.temporal import activity_type
from strands_belay.engine.runtime.described_tool import DescribedTool

_ONE_TRY = RetryPolicy(maximum_attempts=1)


def activity_tool(
    activity: Callable[..., Any] | str,
    /,
    *,
    task_queue: str | None = None,
    name: str | None = None,
    description: str | None = None,
    input_schema: Json | None = None,
    start_to_close_timeout: timedelta = timedelta(minutes=10),
    schedule_to_start_timeout: timedelta | None = None,
    schedule_to_close_timeout: timedelta | None = None,
    heartbeat_timeout: timedelta | None = None,
    retry_policy: RetryPolicy = _ONE_TRY,
) -> AgentTool:
    """Make a tool whose calls run as a Temporal activity, while the run holds no worker.

    Args:
        activity: A function under `@activity.defn`, whose signature and docstring describe the
            tool. Or an activity's name, which is then given the model's input as one object.
        task_queue: Where its workers are. Left out, it is the run's.
        description: For the model. An activity that is given by name needs one.
        input_schema: The JSON Schema of that object.
        retry_policy: Unlike Temporal's default, this one tries once.
    """
    timeouts = {
        "start_to_close_timeout": start_to_close_timeout,
        "schedule_to_start_timeout": schedule_to_start_timeout,
        "schedule_to_close_timeout": schedule_to_close_timeout,
        "heartbeat_timeout": heartbeat_timeout,
    }
    seconds = {}
    for option, timeout in timeouts.items():
        if timeout is not None or option == "start_to_close_timeout":
            check_duration(option, timeout)
            seconds[option] = (timeout or timedelta()).total_seconds()
    type = activity if isinstance(activity, str) else activity_type(activity)
    if not type or task_queue == "":
        raise InvalidRequestError(
            "activity_tool takes a function under @activity.defn or an activity's name, "
            "and a task queue that is not empty."
        )
    check_id(type, "activity name")
    check_id(task_queue or "", "task queue")
    call = ActivityCall(
        name=type, task_queue=task_queue, seconds=seconds, retry=_as_json(retry_policy)
    )
    if not isinstance(activity, str):
        if input_schema is not None:
            raise InvalidRequestError(
                "A function's signature gives its schema. Leave out input_schema."
            )
        return _of_function(activity, call, name, description)
    fields: Json = {"name": name or activity, "description": description}
    fields |= {} if input_schema is None else {"input_schema": input_schema}
    return _NamedActivity(ClientTool.parse(fields, "activity tool").tool_spec(), call)


def _of_function(
    function: Callable[..., Any], call: ActivityCall, name: str | None, description: str | None
) -> AgentTool:
    """Strands checks the model's input against the signature, as it does for any tool."""
    signature = inspect.signature(function)

    async def run(**input: Any) -> Any:
        (bound := signature.bind(**input)).apply_defaults()
        if not isinstance(current_call.get(), Journaled):
            if inspect.iscoroutinefunction(function):
                return await function(*bound.args)
            return await asyncio.to_thread(function, *bound.args)
        answer = await _run(call, list(bound.args))
        if "error" in answer:
            return {"status": "error", "content": [{"text": answer["error"]}]}
        return decode(answer["result"])

    functools.update_wrapper(run, function, updated=())
    made: Any = strands.tool(name=name, description=description)(run)
    made.only_waits = True
    tool: AgentTool = made
    return tool


class _NamedActivity(DescribedTool):
    only_waits = True

    def __init__(self, spec: Json, call: ActivityCall) -> None:
        super().__init__(spec["name"], spec, "activity")
        self._call = call

    async def stream(self, tool_use: Any, *args: Any, **options: Any) -> AsyncGenerator[Any, None]:
        answer, id = await _run(self._call, [tool_use["input"]]), tool_use["toolUseId"]
        result: Any = (
            messages.error_result(id, answer["error"])
            if "error" in answer
            else as_tool_result(decode(answer["result"]), id)
        )
        yield ToolResultEvent(result)


async def _run(activity: ActivityCall, args: list[Any]) -> Json:
    if not isinstance(call := current_call.get(), Journaled):
        raise BelayError(f"The activity {activity.name!r} can be called only in a Belay run.")
    if size_of(args := encode(args)) > sizes.INLINE:
        return {"error": f"The input is over the limit of {sizes.INLINE // sizes.KIB} KiB."}
    return await call.run_activity(activity.model_copy(update={"args": args}))


def _as_json(policy: RetryPolicy) -> Json:
    """A policy that Temporal refuses would fail the workflow's task again and again."""
    try:
        policy.apply_to_proto(temporalio.api.common.v1.RetryPolicy())
    except (AttributeError, ValueError) as error:
        raise InvalidRequestError(f"retry_policy is not a valid RetryPolicy: {error}.") from None
    fields = dataclasses.asdict(policy)
    seconds = {name: it.total_seconds() for name, it in fields.items() if isinstance(it, timedelta)}
    return dict(encode(fields | seconds))
