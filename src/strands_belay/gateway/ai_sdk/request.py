"""Reads what the AI SDK's default transport posts."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, Field

from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.client_tools import ClientTool
from strands_belay.contract.wire import Json, Wire, size_of
from strands_belay.gateway.chat import inputs
from strands_belay.gateway.chat.inputs import Submission, Whole, submission
from strands_belay.gateway.chat.view import TurnView


class ChatRequest(Wire):
    """Any other field reaches the agent's factory, in `context["ai_sdk"]`."""

    model_config = ConfigDict(extra="allow", defer_build=False)

    id: str = Field(description="The chat's id, which names the conversation.")
    messages: list[Json] = Field(
        examples=[[{"id": "u1", "role": "user", "parts": [{"type": "text", "text": "Hello."}]}]]
    )
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    messageId: str | None = None
    tools: dict[str, Json] = Field(
        default_factory=dict,
        description="Tools that the page runs, by name, each with `description` and `inputSchema`.",
    )
    answers: Json = Field(
        default_factory=dict, description='By approval id: what to send in place of "yes" or "no".'
    )


@dataclass(frozen=True)
class AiSdkInput:
    request: ChatRequest
    submission: Submission
    reply: Json | None
    """The assistant's message that the request carries on, if it has no new user message."""
    tools: list[ClientTool]


def read(body: Any, *, is_whole: bool) -> AiSdkInput:
    fields, messages = inputs.check_body(body)
    sizes.check_note(size_of(fields), "The request, apart from its messages,")
    request = ChatRequest.parse(fields | {"messages": []}, "request")
    known: Whole = "recognized" if _is_from_assistant_ui(fields, messages) else None
    sent = submission(messages, _blocks, "stated" if is_whole else known)
    replies = [it for it in messages if it["role"] == "assistant"]
    named = [it for it in replies if it["id"] == request.messageId]
    if not (sent.said or replies):
        raise InvalidRequestError("Invalid request: messages must end with one from the user.")
    tools = [
        inputs.client_tool(name, it.get("description"), it.get("inputSchema", it.get("parameters")))
        for name, it in request.tools.items()
    ]
    return AiSdkInput(request, sent, None if sent.said else (named or replies)[-1], tools)


def _is_from_assistant_ui(fields: Json, messages: list[Json]) -> bool:
    """Its transport writes these. An app that trims the list writes a body of its own."""
    match fields, messages:
        case {"tools": dict(), "trigger": str()}, [*_, {"metadata": {"custom": dict()}}]:
            return True
    return False


def answers_in(reply: Json, view: TurnView, given: Json) -> Json:
    """The answers in a message's tool parts, for the questions that are open."""
    by_call = {
        it["toolCallId"]: it for it in _parts(reply) if isinstance(it.get("toolCallId"), str)
    }
    answers = {}
    for id, question in view.questions.items():
        call = question.call if question.is_on_its_call else None
        is_approval = call is not None and question is call.approval
        match by_call.get(call.key if call else question.id):
            case {"approval": {"id": question.id, "approved": bool(yes)}} if is_approval:
                answers[id] = given.get(question.id, "yes" if yes else False)
            case {"state": "output-available", **rest} if not is_approval:
                answers[id] = inputs.result_of(rest.get("output"), None)
            case {"state": "output-error", **rest} if call and not is_approval:
                answers[id] = inputs.result_of(None, str(rest.get("errorText", "")))
    return answers


def _parts(message: Json) -> list[Json]:
    parts = message.get("parts")
    if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
        raise InvalidRequestError("Invalid request: a message's parts must be a list of objects.")
    return parts


def _blocks(message: Json) -> list[Json]:
    inputs.check_parts(message.get("parts"))
    blocks = []
    for place, part in enumerate(_parts(message), 1):
        match part:
            case {"type": "text", "text": str(text)}:
                blocks.append({"text": text})
            case {"type": "file", "url": str(url), "mediaType": str(media_type)}:
                name = str(part.get("filename") or "")
                blocks.append(inputs.block_at(url, media_type, name, place))
            case {"type": "text" | "file"}:
                raise InvalidRequestError(
                    f"Invalid request: part {place} of a message is incomplete."
                )
    return blocks
