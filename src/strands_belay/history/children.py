"""Follows the child runs in the history of one pipeline."""

from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload

from strands_belay.contract import names
from strands_belay.contract.journal import entries as e
from strands_belay.contract.journal.state import EarlierChild
from strands_belay.contract.requests.request import Request
from strands_belay.contract.views.models import Child, RunResult
from strands_belay.history.source import Source


class Children:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._requests: dict[str, Request] = {}
        self._started: list[EarlierChild] = []
        self._places: dict[str, int] = {}

    def with_earlier(self, earlier: Sequence[EarlierChild]) -> list[EarlierChild]:
        """The `earlier` ones that this pipeline has not resumed, and then its own."""
        resumed = {self._requests[id].resume for id in self._places}
        return [*(child for child in earlier if child.id not in resumed), *self._started]

    async def entries(self, kind: str, it: Any) -> list[e.Entry]:
        """`it` holds the attributes of a history event about a child workflow."""
        if kind == "start_child_workflow_execution_initiated":
            if it.workflow_type.name == names.RUN_WORKFLOW:
                context = self._source.context_of(it.workflow_id)
                fields = (await self._source.decode(it.input.payloads, context))[0]
                self._requests[it.workflow_id] = Request.model_construct(**fields)
            return []
        if kind == "start_child_workflow_execution_failed":
            return []
        id = it.workflow_execution.workflow_id
        if (request := self._requests.get(id)) is None:
            return []
        child = Child(id=id, source=id, agent=request.agent or "", status="running")
        if kind == "child_workflow_execution_started":
            self._places[id] = len(self._started)
            self._started.append(EarlierChild(id=id, asked=request.digest_as_child()))
            # Only the digest is needed from here on, and a prompt can be large.
            self._requests[id] = request.model_copy(update={"prompt": None, "context": None})
            return [e.ChildRun(child=child)]
        result, place = await self._result(kind, it, id), self._places[id]
        self._started[place] = self._started[place].model_copy(update={"result": result})
        return [e.ChildRun.ended(child, result)]

    async def _result(self, kind: str, it: Any, id: str) -> RunResult:
        payloads: Sequence[Payload] = []
        if kind == "child_workflow_execution_completed":
            payloads = it.result.payloads
        elif kind == "child_workflow_execution_failed":
            payloads = it.failure.application_failure_info.details.payloads
        if result := result_in(await self._source.decode(payloads, self._source.context_of(id))):
            return result
        statuses: dict[str, Any] = {"failed": "failed", "out": "timed_out"}
        return RunResult(id=id, status=statuses.get(kind.rpartition("_")[2], "stopped"))


def result_in(values: list[Any]) -> RunResult | None:
    if values and isinstance(values[0], dict) and {"id", "status"} <= values[0].keys():
        return RunResult.model_validate(values[0])
    return None
