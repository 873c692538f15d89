"""Belay's workflows for a versioned worker that sets no default behaviour.

Temporal wants a behaviour on such a worker and refuses one on any other, hence these twins. They
follow the current version, since a conversation may stay open for years.
"""

from typing import Any

from temporalio import workflow
from temporalio.common import VersioningBehavior

from strands_belay.contract import names
from strands_belay.workflows.catalog import BelayCatalog, BelayResumed
from strands_belay.workflows.conversation import BelayConversation
from strands_belay.workflows.notices import BelayNotice
from strands_belay.workflows.run import BelayRun
from strands_belay.workflows.stores import BelayArchive, BelaySessionRemoval

_UPGRADE = VersioningBehavior.AUTO_UPGRADE


@workflow.defn(name=names.RUN_WORKFLOW, sandboxed=False, versioning_behavior=_UPGRADE)
class VersionedRun(BelayRun):
    @workflow.run
    async def run(self, *args: Any) -> Any:
        return await super().run(*args)


@workflow.defn(name=names.CONVERSATION_WORKFLOW, sandboxed=False, versioning_behavior=_UPGRADE)
class VersionedConversation(BelayConversation):
    @workflow.run
    async def run(self, input: Any) -> None:
        await super().run(input)


@workflow.defn(name=names.CATALOG_WORKFLOW, sandboxed=False, versioning_behavior=_UPGRADE)
class VersionedCatalog(BelayCatalog):
    @workflow.run
    async def run(self) -> Any:
        return await super().run()


@workflow.defn(name=names.NOTICE_WORKFLOW, sandboxed=False, versioning_behavior=_UPGRADE)
class VersionedNotice(BelayNotice):
    @workflow.run
    async def run(self, input: Any) -> None:
        await super().run(input)


@workflow.defn(name=names.RESUMED_WORKFLOW, sandboxed=False, versioning_behavior=_UPGRADE)
class VersionedResumed(BelayResumed):
    @workflow.run
    async def run(self) -> None:
        await super().run()


@workflow.defn(name=names.ARCHIVE_WORKFLOW, sandboxed=False, versioning_behavior=_UPGRADE)
class VersionedArchive(BelayArchive):
    @workflow.run
    async def run(self, input: Any) -> None:
        await super().run(input)


@workflow.defn(name=names.SESSION_REMOVAL_WORKFLOW, sandboxed=False, versioning_behavior=_UPGRADE)
class VersionedSessionRemoval(BelaySessionRemoval):
    @workflow.run
    async def run(self, input: Any) -> None:
        await super().run(input)


WORKFLOWS: list[type] = [
    VersionedArchive,
    VersionedSessionRemoval,
    VersionedRun,
    VersionedConversation,
    VersionedCatalog,
    VersionedNotice,
    VersionedResumed,
]
