"""Fails when Temporal changes where it keeps a workflow's name."""

from temporalio import activity, workflow

from strands_belay.engine.internals.temporal import activity_type, workflow_type


@workflow.defn
class Unnamed:
    @workflow.run
    async def run(self) -> None: ...


@workflow.defn(name="given")
class Named:
    @workflow.run
    async def run(self) -> None: ...


class Undecorated(Named):
    pass


def test_a_workflows_type_is_read_from_its_own_decorator():
    kinds = [Unnamed, Named, Undecorated, object]
    assert [workflow_type(kind) for kind in kinds] == ["Unnamed", "given", None, None]


def test_an_activitys_name_can_be_read():
    named = activity.defn(name="Named")(lambda: None)
    assert (activity_type(named), activity_type(lambda: None)) == ("Named", None)
