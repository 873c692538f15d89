"""Offers the caller's tools to a model, and turns their calls into questions."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from strands.middleware import ToolResultEvent
from strands.types.tools import AgentTool

from strands_belay.app.toolcall import current_call
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.requests.client_tools import ClientTool, as_tool_result
from strands_belay.contract.wire import decode, for_callers
from strands_belay.engine.runtime.described_tool import DescribedTool
from strands_belay.engine.steps.tool_call import ActiveToolCall


def specs_with(own: list[Any], tools: Sequence[ClientTool]) -> list[Any]:
    """An agent's tool specs, and then the caller's. The agent itself is never given these tools."""
    check_names({spec["name"] for spec in own}, tools)
    return [*own, *(tool.tool_spec() for tool in tools)]


def check_names(taken: set[str], tools: Sequence[ClientTool]) -> None:
    for tool in tools:
        if tool.name in taken:
            raise InvalidRequestError(
                f"The client tool {tool.name!r} has the name of one of the agent's. Rename it."
            )


def find(name: str, tools: Sequence[ClientTool]) -> AgentTool | None:
    return next((_AskTheCaller(tool) for tool in tools if tool.name == name), None)


class _AskTheCaller(DescribedTool):
    only_waits = True

    def __init__(self, tool: ClientTool) -> None:
        super().__init__(tool.name, tool.tool_spec(), "client")

    async def stream(
        self, tool_use: Any, invocation_state: Any, **options: Any
    ) -> AsyncGenerator[Any, None]:
        call = current_call.get()
        assert isinstance(call, ActiveToolCall)
        question = call.question("client", "client_tool", reason=for_callers(tool_use["input"]))
        answer = decode(await call.wait_for(question))
        result: Any = as_tool_result(answer, tool_use["toolUseId"])
        yield ToolResultEvent(result)
