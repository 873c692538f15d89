"""The `replay` fixture. pytest loads this in every project that has Belay, so it imports little."""

import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from strands_belay.replay.report import ReplayReport


@pytest.fixture
def replay(request: pytest.FixtureRequest) -> "Callable[..., Awaitable[ReplayReport]]":
    """`await replay(file, app)` runs `app` against a file from `belay export`.

    A relative path is looked for beside the test, and then from the current folder.
    """
    from strands_belay.replay import running

    async def replay(file: str | os.PathLike[str], app: Any, **options: Any) -> "ReplayReport":
        if isinstance(file, str | os.PathLike) and (request.path.parent / file).exists():
            file = request.path.parent / file
        return await running.replay(file, app, **options)

    return replay
