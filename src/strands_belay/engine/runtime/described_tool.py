"""The base of Belay's own tools, which then need only a `stream`."""

from typing import Any

from strands.types.tools import AgentTool


class DescribedTool(AgentTool):
    def __init__(self, name: str, spec: Any, type: str) -> None:
        super().__init__()
        self._name, self._spec, self._type = name, spec, type

    @property
    def tool_name(self) -> str:
        return self._name

    @property
    def tool_spec(self) -> Any:
        return self._spec

    @property
    def tool_type(self) -> str:
        return self._type
