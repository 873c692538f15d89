"""Belay's workflows that are not runs stay out of the way of those that are."""

import pytest

from strands_belay import Belay, InvalidRequestError
from strands_belay.contract import names


def test_a_listing_knows_every_type_that_is_not_a_run():
    types = {value for name, value in vars(names).items() if name.endswith("_WORKFLOW")}
    assert types - set(names.OTHER_WORKFLOWS) == {names.RUN_WORKFLOW}


@pytest.mark.parametrize(
    "id",
    [
        names.archive_workflow_id("run"),
        names.notice_workflow_id("run"),
        names.resumed_workflow_id("run", 0),
        names.session_claim_id("session"),
        names.session_removal_id("conversation"),
        names.watcher_workflow_id("segment"),
    ],
)
async def test_a_run_cannot_take_the_id_of_one(env, id):
    with pytest.raises(InvalidRequestError, match="must not start with"):
        await Belay(env.client).start("a", "go", id=id)
