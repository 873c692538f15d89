"""Tools that the caller of a run carries out, and the shape of their results."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import ConfigDict, Field, field_validator, model_validator

from strands_belay.contract import sizes
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.validity import check_messages
from strands_belay.contract.wire import Json, Wire, for_callers, size_of


class ClientTool(Wire):
    """The model's call of it becomes a question, and the answer is the call's result."""

    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")
    description: str = Field(min_length=1)
    input_schema: Json = {"type": "object", "properties": {}}
    """A JSON Schema of an object."""

    @model_validator(mode="before")
    @classmethod
    def _accept_a_strands_spec(cls, value: Any) -> Any:
        if not isinstance(value, dict) or "inputSchema" not in value:
            return value
        fields = dict(value)
        schema = fields.pop("inputSchema")
        is_wrapped = isinstance(schema, dict) and set(schema) == {"json"}
        return {"input_schema": schema["json"] if is_wrapped else schema} | fields

    @field_validator("input_schema")
    @classmethod
    def _check_schema(cls, schema: Json) -> Json:
        # It is slow to import, and few requests need it.
        import jsonschema

        sizes.check_note(size_of(schema), "A client tool's schema")
        if schema.get("type") != "object":
            raise ValueError('must have "type": "object"')
        try:
            kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"is not a valid JSON Schema at {error.json_path[:80]}") from None
        except (AttributeError, RecursionError, TypeError):
            raise ValueError("is not a valid JSON Schema") from None
        return schema

    def tool_spec(self) -> Json:
        schema = {"json": self.input_schema}
        return {"name": self.name, "description": self.description, "inputSchema": schema}


def check_client_tools(tools: Sequence[ClientTool]) -> None:
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise ValueError(f"two client tools are named {name!r}")
    sizes.check_note(size_of([tool.wire() for tool in tools]), "client_tools")


def as_tool_result(value: Any, tool_use_id: Any) -> Json:
    """Like Strands' `@tool`, it takes a dict with `status` and `content` as a whole result."""
    if _is_whole_result(value):
        return {"toolUseId": tool_use_id, "status": value["status"], "content": value["content"]}
    content = {
        "text": value
        if isinstance(value, str)
        else json.dumps(for_callers(value), ensure_ascii=False)
    }
    return {"toolUseId": tool_use_id, "status": "success", "content": [content]}


def check_result(value: Any) -> None:
    """Refuse a result that a provider would, since that would fail the run."""
    if not _is_whole_result(value):
        return
    use = {"toolUseId": "id", "name": "tool", "input": {}}
    try:
        check_messages(
            [
                {"role": "user", "content": [{"text": "Go."}]},
                {"role": "assistant", "content": [{"toolUse": use}]},
                {"role": "user", "content": [{"toolResult": as_tool_result(value, "id")}]},
            ],
            strict=True,
        )
    except ValueError:
        raise InvalidRequestError(
            'A whole result has the status "success" or "error", and a list of content blocks '
            'such as {"text": "..."}.'
        ) from None


def _is_whole_result(value: Any) -> bool:
    return isinstance(value, dict) and {"status", "content"} <= value.keys()
