"""Checks the app, the server and the workers, and says what to fix."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal, NamedTuple

from cyclopts import Parameter
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, GetSystemInfoRequest

from strands_belay.cli import exits, output
from strands_belay.cli.interactive.inline_worker import load
from strands_belay.cli.render import formatting
from strands_belay.cli.runtime.lifetime import run_until_signalled
from strands_belay.cli.runtime.options import CONNECTION, AsJson, ConnectionOptions
from strands_belay.cli.runtime.session import CommandSession, connected
from strands_belay.cli.runtime.workers import explain_silence
from strands_belay.contract.errors import BelayError, UnavailableError
from strands_belay.history.source import RPC_TIMEOUT, translate_rpc_errors
from strands_belay.worker import App, build_worker


class Finding(NamedTuple):
    verdict: Literal["ok", "fix", "skip"]
    check: str
    detail: str


def doctor(
    app: Annotated[str | None, Parameter(env_var="BELAY_APP")] = None,
    *,
    json: AsJson = False,
    connection: ConnectionOptions = CONNECTION,
) -> int:
    """Check the app, the server and the workers, and say what to fix. It starts no run.

    Args:
        app: The app to check, and to compare with what the workers offer.
    """
    loaded = None
    if app is None:
        findings = [Finding("skip", "app", "Name one to check it: `belay doctor APP`.")]
    else:
        try:
            loaded = load(app)
            findings = [Finding("ok", "app", f"{app} has: {', '.join(_names(loaded))}.")]
        except BelayError as error:
            findings = [Finding("fix", "app", str(error))]

    async def work() -> int:
        try:
            async with connected(connection, loaded.client_options if loaded else {}) as session:
                async for finding in _examine(session, loaded):
                    findings.append(finding)
        except BelayError as error:
            findings.append(Finding("fix", "server", str(error)))
        if json:
            output.write_json([finding._asdict() for finding in findings])
        else:
            output.write_table(findings)
        return exits.FAILED if any(it.verdict == "fix" for it in findings) else exits.OK

    return run_until_signalled(work())


async def _examine(session: CommandSession, app: App | None) -> AsyncIterator[Finding]:
    belay = session.belay
    service, name = belay.client.workflow_service, belay.client.namespace
    with translate_rpc_errors("namespace"):
        system = await service.get_system_info(GetSystemInfoRequest(), timeout=RPC_TIMEOUT)
        namespace = await service.describe_namespace(
            DescribeNamespaceRequest(namespace=name), timeout=RPC_TIMEOUT
        )
    yield Finding("ok", "server", f"Version {system.server_version}: {session.where}.")
    days = namespace.config.workflow_execution_retention_ttl.ToTimedelta().days
    kept = f"{name!r} keeps an ended run for {formatting.count(days, 'day')}."
    yield Finding("ok", "namespace", kept)
    if app:
        try:
            build_worker(app, belay)
        except BelayError as error:
            yield Finding("fix", "app", str(error))
    try:
        offered = [info.name for info in await belay.agents()]
    except UnavailableError:
        yield Finding("fix", "workers", await explain_silence(session))
        return
    seen = f"{len(await belay.workers())} seen lately on the task queue {belay.task_queue!r}"
    yield Finding("ok", "workers", f"{seen}. One answered, with: {', '.join(offered)}.")
    if app and (missing := [name for name in _names(app) if name not in offered]):
        fix = "Restart the workers with this app, or give it its own --task-queue."
        yield Finding("fix", "workers", f"That worker lacks: {', '.join(missing)}. {fix}")


def _names(app: App) -> list[str]:
    return [info.name for info in app.plugin.agents]
