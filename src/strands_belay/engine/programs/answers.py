"""Turns what a program returns or yields into the answer of its run."""

import dataclasses
import json
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python
from strands.agent import AgentResult
from strands.multiagent import MultiAgentResult, Status

from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.journal.entries import Exit
from strands_belay.contract.journal.messages import text_message
from strands_belay.contract.journal.state import ROOT
from strands_belay.contract.wire import for_callers
from strands_belay.engine.steps import multiagent

_WAY_OUT = "Return text, JSON values, a dataclass or a pydantic model."


class Yields:
    """Text, and the text in Strands' events, is joined. A Strands result takes its place."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._result: Any = None
        self._other: Any = None

    def add(self, item: Any) -> str:
        """Return the item's text."""
        fields = item if isinstance(item, dict) else {"data": item, "result": item}
        if isinstance(result := fields.get("result"), AgentResult | MultiAgentResult):
            self._result, self._texts = result, []
        elif isinstance(text := fields.get("data"), str):
            self._texts.append(text)
            return text
        else:
            self._other = item
        return ""

    @property
    def answer(self) -> Any:
        if self._result is None:
            return "".join(self._texts) or self._other
        return f"{self._result}{''.join(self._texts)}" if self._texts else self._result


def exit_entry(answer: Any) -> Exit:
    if isinstance(answer, MultiAgentResult) and answer.status != Status.COMPLETED:
        raise multiagent.failure_of(answer)
    if isinstance(answer, AgentResult | MultiAgentResult):
        return multiagent.exit_entry(ROOT, ROOT, answer)
    if isinstance(answer, str):
        return Exit(message=text_message("assistant", answer))
    return Exit(message=text_message("assistant", ""), output=for_callers(_as_json(answer)))


def _as_json(answer: Any) -> Any:
    try:
        return json.loads(json.dumps(answer, default=_convert, allow_nan=False))
    except InvalidRequestError:
        raise
    except (TypeError, ValueError, PydanticSerializationError) as error:
        raise InvalidRequestError(
            f"The program returned a {type(answer).__name__} that JSON cannot hold: {error}. "
            + _WAY_OUT
        ) from None


def _convert(value: Any) -> Any:
    if isinstance(value, AgentResult):
        return str(value)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return to_jsonable_python(value)
    raise InvalidRequestError(
        f"The program returned a value of type {type(value).__name__}, which JSON cannot hold. "
        + _WAY_OUT
    )
