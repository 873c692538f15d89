"""Records the result of a finished invocation, and gives the same result back on a replay."""

from contextlib import suppress
from typing import Any

from strands.agent import AgentResult
from strands.interrupt import Interrupt
from strands.multiagent import MultiAgentResult
from strands.telemetry.metrics import EventLoopMetrics

from strands_belay.contract.journal.state import InvocationRecord
from strands_belay.contract.wire import Json, decode, encode
from strands_belay.engine.attempt import failures
from strands_belay.engine.state.typed_values import (
    UnstorableError,
    find_class,
    freeze,
    name_of_class,
    thaw,
)


def output_of(result: AgentResult) -> Any:
    """The structured output as the JSON that a caller of the run gets."""
    output = result.structured_output
    return None if output is None else output.model_dump(mode="json", by_alias=True)


def save_error(error: Exception) -> Json | None:
    """A node's error, unless a retry might work. Its fields are left out: they can hold secrets."""
    if (failure := failures.describe(error)).retryable:
        return None
    kinds = [it for it in type(failures.unwrapped(error)).__mro__ if issubclass(it, Exception)]
    text = failure.message.removeprefix(failure.type).removeprefix(": ")
    return {"name": failure.type, "classes": list(map(name_of_class, kinds)), "text": text}


def load_error(stored: Json) -> Exception:
    """Its class has the first one's name, and derives from the nearest that can be derived from."""
    text, error = stored["text"], Exception(stored["text"])
    for name in stored["classes"]:
        with suppress(LookupError, TypeError):
            kind: Any = type(stored["name"], (find_class(name),), {"__str__": lambda self: text})
            error = kind.__new__(kind, text)
            break
    failures.forbid_retry(error)
    return error


def details_of(result: AgentResult) -> Json:
    """What the code that invoked an agent can read of its result, besides the message."""
    # A custom node may build its result with no metrics.
    details: Json = {"usage": dict(getattr(result.metrics, "accumulated_usage", {}))}
    if result.state:
        details["state"] = encode(result.state, exact=True)
    if result.structured_output is not None:
        # An output with a type that cannot be stored is validated from its JSON instead.
        with suppress(UnstorableError):
            details["output"] = freeze(result.structured_output)
    return details


def interrupts_of(result: AgentResult) -> list[Json]:
    return [encode(it.to_dict(), exact=True) for it in result.interrupts or ()]


def agent_result(known: InvocationRecord, output_model: Any) -> AgentResult:
    result = AgentResult(
        stop_reason=known.stop_reason,  # type: ignore[arg-type]
        message=decode(known.message),
        metrics=EventLoopMetrics(),
        state={},
    )
    _add_details(result, known.result or {}, output_model)
    if output_model and known.output is not None and result.structured_output is None:
        result.structured_output = output_model.model_validate(known.output)
    return result


def save_ending(result: AgentResult) -> Json:
    return {
        "stop_reason": result.stop_reason,
        "message": encode(result.message, exact=True),
        "output": output_of(result),
        "result": details_of(result),
    }


def load_ending(saved: Json, output_model: Any) -> AgentResult:
    return agent_result(InvocationRecord(**saved), output_model)


def save_node_result(result: AgentResult | MultiAgentResult) -> tuple[Json, list[Json]]:
    """A custom node's result in Strands' own stored form, and the details that the form lacks."""
    return encode(result.to_dict()), [details_of(inner) for inner in _agent_results(result)]


def load_node_result(known: InvocationRecord) -> AgentResult | MultiAgentResult:
    saved = decode(known.output)
    kind = AgentResult if saved["type"] == "agent_result" else MultiAgentResult
    result = kind.from_dict(saved)
    for inner, details in zip(_agent_results(result), known.result or [], strict=False):
        _add_details(inner, details, None)
    return result


def _agent_results(result: AgentResult | MultiAgentResult) -> list[AgentResult]:
    if isinstance(result, AgentResult):
        return [result]
    return [inner for node in result.results.values() for inner in node.get_agent_results()]


def _add_details(result: AgentResult, details: Json, output_model: Any) -> None:
    result.metrics.accumulated_usage.update(details.get("usage", {}))
    result.state = decode(details.get("state", {}))
    if "interrupts" in details:
        result.interrupts = [Interrupt(**fields) for fields in decode(details["interrupts"])]
    if "output" in details:
        result.structured_output = thaw(details["output"], output_model)
