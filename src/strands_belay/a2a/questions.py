"""Questions and answers as parts, in the shape that Strands' own A2A server uses."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from a2a.types import Part
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError

from strands_belay.a2a.parts import PACKED, data_of, data_part, text_of, text_part
from strands_belay.contract.views.models import Interrupt
from strands_belay.contract.wire import Json

_QUESTIONS = "interrupts"
_ANSWER = "interruptResponse"
_ID = "interruptId"


def question_parts(questions: Sequence[Interrupt]) -> list[Part]:
    """Text for a person, and the same as data for a program."""
    lines = [q.name if q.reason is None else f"{q.name}: {_as_text(q.reason)}" for q in questions]
    data = [{_ID: q.id, "name": q.name, "reason": q.reason} for q in questions]
    return [text_part("\n".join(lines)), data_part({_QUESTIONS: data})]


def questions_in(parts: Sequence[Part]) -> list[Interrupt]:
    """Empty if the parts do not follow that shape."""
    for data in (data_of(part) for part in parts if part.HasField("data")):
        asked = data.get(_QUESTIONS) if isinstance(data, dict) else None
        if isinstance(asked, list) and all(isinstance(q, dict) and _ID in q for q in asked):
            return [
                Interrupt(id=str(q[_ID]), name=str(q.get("name", "")), reason=q.get("reason"))
                for q in asked
            ]
    return []


def answer_parts(answers: Mapping[str, Any]) -> list[Part]:
    return [data_part({_ANSWER: {_ID: id, "response": value}}) for id, value in answers.items()]


def plain_answer(value: Any) -> Part:
    return text_part(value) if isinstance(value, str) else data_part(value)


def names_a_question(parts: Sequence[Part]) -> bool:
    fields = [part.data.struct_value.fields for part in parts]
    packed = [it[PACKED].string_value for it in fields if PACKED in it]
    return any(_ANSWER in it for it in fields) or any(
        it.startswith(f'{{"{_ANSWER}"') for it in packed
    )


def answers_in(parts: Sequence[Part], first: str) -> Json:
    """Answers by question id. One that names no question is for `first` alone, never for all."""
    if any(part.WhichOneof("content") in ("raw", "url") for part in parts):
        raise ContentTypeNotSupportedError("An answer is text or data, not a file.")
    if all(part.HasField("text") for part in parts):
        return {first: text_of(parts)}
    if len(parts) == 1 and not names_a_question(parts):
        return {first: data_of(parts[0])}
    answers: Json = {}
    for part in parts:
        match data_of(part):
            case {"interruptResponse": {"interruptId": str(id), "response": response}} if (
                id not in answers
            ):
                answers[id] = response
            case _:
                raise InvalidParamsError(
                    "Answer with text, with one data part, or with a data part for each question: "
                    + json.dumps({_ANSWER: {_ID: first, "response": "yes"}})
                )
    return answers


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
