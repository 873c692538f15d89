"""Reads a `RunAgentInput`."""

from dataclasses import dataclass
from typing import Any, TypeVar

from ag_ui import core
from pydantic import BaseModel, ValidationError

from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError, TooLargeError
from strands_belay.contract.requests import media
from strands_belay.contract.requests.client_tools import ClientTool
from strands_belay.contract.views.models import Interrupt
from strands_belay.contract.wire import Json, size_of
from strands_belay.gateway.chat import inputs
from strands_belay.gateway.chat.inputs import Submission, Whole, submission
from strands_belay.gateway.chat.thread import Regenerate
from strands_belay.gateway.chat.view import TurnView

M = TypeVar("M", bound=BaseModel)

_OTHER_FIELDS = 4 * sizes.NOTE


@dataclass(frozen=True)
class AguiInput:
    input: core.RunAgentInput
    """Less its messages. Only those that are read are checked, as a thread can be long."""
    messages: list[Json]
    submission: Submission
    tools: list[ClientTool]

    @property
    def options(self) -> Json:
        """Those of `Belay.start`. A client that has no state sends `{}`, which changes nothing."""
        context = [it.model_dump() for it in self.input.context or ()]
        given = {"context": context, "forwarded_props": self.input.forwarded_props}
        given["run_id"] = self.input.run_id
        state = self.input.state or None
        return {"context": {"agui": given}, "client_tools": self.tools, "shared_state": state}

    @property
    def regenerate(self) -> Regenerate | None:
        """CopilotKit regenerates by running the same messages again, and sends no marker."""
        props = self.input.forwarded_props
        marker = props.get("regenerate") if isinstance(props, dict) else None
        if marker is False or (self.input.resume and marker is not True):
            return None
        return Regenerate(key=self.input.run_id, is_implied=marker is not True)

    def results(self) -> dict[str, Json]:
        """The client's tool messages, by the ids of their calls."""
        tools = (it for it in self.messages if it["role"] == "tool")
        return {it["toolCallId"]: it for it in tools if isinstance(it.get("toolCallId"), str)}

    def answers(self, view: TurnView) -> Json | None:
        """For the questions that are open. None if the client has cancelled one of them."""
        entries = {entry.interrupt_id: entry for entry in self.input.resume or ()}
        answers, results = {}, self.results()
        for id, question in view.questions.items():
            call = question.call if question.interrupt.kind == "client_tool" else None
            if call and call.key in results:
                message = _checked(core.ToolMessage, results[call.key])
                answers[id] = inputs.result_of(_result(message), message.error)
            elif (entry := entries.get(question.id)) and entry.status == "cancelled":
                return None
            elif entry:
                answers[id] = _as_answer(question.interrupt, entry.payload)
        return answers


def read(body: Any, *, is_whole: bool) -> AguiInput:
    fields, messages = inputs.check_body(body)
    if (size := size_of(fields)) > _OTHER_FIELDS:
        described = sizes.describe(size, _OTHER_FIELDS)
        raise TooLargeError(f"The request, apart from its messages, is {described}.")
    input = _checked(core.RunAgentInput, fields | {"messages": []})
    if input.state and not isinstance(input.state, dict):
        raise InvalidRequestError("Invalid request: state must be an object.")
    whole: Whole = "stated" if is_whole else None
    sent = submission(messages, lambda it: _blocks(_checked(core.UserMessage, it).content), whole)
    tools = [inputs.client_tool(it.name, it.description, it.parameters) for it in input.tools or ()]
    return AguiInput(input, messages, sent, tools)


def _checked(kind: type[M], fields: Json) -> M:
    inputs.check_parts(fields.get("content"))
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        fault = error.errors(include_input=False)[-1]
        place = ".".join(str(part)[:40] for part in fault["loc"])
        raise InvalidRequestError(f"Invalid {kind.__name__}: {place}: {fault['msg']}.") from None


def _blocks(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"text": content}]
    return [_block(part, place) for place, part in enumerate(content, 1)]


def _block(part: Any, place: int) -> Json:
    if part.type == "text":
        return {"text": part.text}
    source, metadata = part.source, part.metadata if isinstance(part.metadata, dict) else {}
    media_type, name = source.mime_type or "", str(metadata.get("filename") or "")
    if source.type == "data":
        return media.block_of_file(inputs.from_base64(source.value), media_type, name, place)
    return inputs.block_at(source.value, media_type, name, place)


def _result(message: core.ToolMessage) -> Any:
    if isinstance(message.content, str):
        return message.content
    return {"status": "success", "content": _blocks(message.content)}


def _as_answer(question: Interrupt, payload: Any) -> Any:
    """Clients approve with a boolean, and Strands' hooks read a word."""
    if question.kind != "interrupt":
        return payload
    match payload:
        case {"approved": True, **more} if any(it is not None for it in more.values()):
            # Strands' own approvals take any object for a denial.
            return "yes" if question.name.startswith("strands:") else payload
        case True | {"approved": True}:
            return "yes"
    return payload
