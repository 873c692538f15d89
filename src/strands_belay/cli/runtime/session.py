"""Chooses the Temporal server that a command talks to, and connects to it."""

import asyncio
import inspect
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from strands_belay.cli import output
from strands_belay.cli.runtime.apps import load_client_options
from strands_belay.cli.runtime.lifetime import run_until_signalled
from strands_belay.cli.runtime.logs import set_default_runtime
from strands_belay.cli.runtime.options import ClientOptions, ConnectionOptions, OwnerOptions
from strands_belay.cli.runtime.queues import on_the_queue_of
from strands_belay.client import Belay
from strands_belay.client.starting import checked_name
from strands_belay.contract import owners
from strands_belay.contract.errors import InvalidRequestError, NotFoundError, UnavailableError
from strands_belay.devserver import embedded, storage
from strands_belay.history.source import describe_run, not_found

_CONNECT_SECONDS = 15
_DISK_CHECK_SECONDS = 2


@dataclass(frozen=True)
class CommandSession:
    belay: Belay
    connection: ConnectionOptions
    server: embedded.Embedded | None = None

    @property
    def where(self) -> str:
        address = self.belay.client.service_client.config.target_host
        return f"{'the embedded server' if self.server else 'Temporal'} at {address}"

    def command(self, *words: str, task_queue: str | None = None) -> str:
        """A command line for the user to paste, which reaches the same server and task queue."""
        return shlex.join(["belay", *words, *self.flags(task_queue)])

    def flags(self, task_queue: str | None = None) -> list[str]:
        chosen = vars(self.connection) | {"task_queue": task_queue or self.belay.task_queue}
        return [
            word
            for name, value in chosen.items()
            if value != getattr(ClientOptions, name)
            for word in (f"--{name.replace('_', '-')}", value)
        ]


def in_session(
    connection: ConnectionOptions,
    work: Callable[[CommandSession], Awaitable[int]],
    options: Mapping[str, Any] | None = None,
    *,
    create: bool = False,
    run: str | None = None,
) -> int:
    """Do a command's work while connected. `options` replace those of `--app`.

    If the command is about one `run`, that is also looked for on the task queues of scripts.
    """
    if options is None:
        options = client_options(connection)

    async def main() -> int:
        async with connected(connection, options, create=create) as session:
            if run is None:
                return await work(session)
            session = replace(session, belay=await on_the_queue_of(session.belay, run))
            try:
                return await work(session)
            except NotFoundError as error:
                raise await _explained(error, session.belay, run) from None

    return run_until_signalled(main())


async def _explained(error: NotFoundError, belay: Belay, id: str) -> NotFoundError:
    """An owner knows a run by an id under which the operator's client does not find it."""
    if belay.owner is not None or error.args != not_found(describe_run(id)).args:
        return error
    # One page looks at only the latest runs, and at none that is a script's.
    rows, _ = await belay.list_page(search=id)
    found = [row.owner for row in rows if row.owner and owners.unqualified(row.id) == id]
    if not found:
        return NotFoundError(f"{error} If it is an owner's, add --owner.")
    flags = " or ".join(shlex.join(["--owner", owner]) for owner in found)
    return NotFoundError(f"The run {id!r} is an owner's. Add {flags}.")


def client_options(connection: ConnectionOptions) -> Mapping[str, Any]:
    if not (isinstance(connection, ClientOptions) and connection.app):
        return {}
    with redirect_stdout(sys.stderr):
        return load_client_options(connection.app)


@asynccontextmanager
async def connected(
    connection: ConnectionOptions, options: Mapping[str, Any], *, create: bool = False
) -> AsyncIterator[CommandSession]:
    """With no settings, it is the embedded server if that exists or `create` is set.

    So a production worker that has lost its settings fails, and never serves a server of its own.
    """
    checked_name(connection.task_queue, "task queue")
    flags = {"target_host": connection.address, "namespace": connection.namespace}
    options = {**options, **{name: value for name, value in flags.items() if value}}
    if unknown := options.keys() - inspect.signature(Client.connect).parameters.keys():
        raise InvalidRequestError(f"client_options has {min(unknown)!r}, which Temporal lacks.")
    # Temporal's core would log every retry of every call. Commands report an outage once.
    set_default_runtime(log=None)
    async with AsyncExitStack() as stack:
        server, named = None, _names_a_server(connection, options)
        address = options.pop("target_host", None)
        if not named:
            address = f"localhost:{embedded.preferred_port()}"
            if create or embedded.has_been_used():
                server = await stack.enter_async_context(embedded.embedded_server())
                await stack.enter_async_context(_reporting_the_disk(server))
                address = server.address
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                belay = await Belay.connect(
                    address, task_queue=connection.task_queue, profile=connection.profile, **options
                )
        except TimeoutError:
            raise UnavailableError(
                f"Temporal did not answer in {_CONNECT_SECONDS} s. Check TEMPORAL_ADDRESS."
            ) from None
        if isinstance(connection, OwnerOptions) and connection.owner is not None:
            belay = belay.as_owner(connection.owner)
        try:
            yield CommandSession(belay, connection, server)
        except KeyError as error:
            if "Unknown payload encoding" not in str(error):
                raise
            raise InvalidRequestError(
                "The data on this task queue has been through a codec. Name the module whose "
                "client_options has it, with --app or BELAY_APP."
            ) from error


@asynccontextmanager
async def _reporting_the_disk(server: embedded.Embedded) -> AsyncIterator[None]:
    """On a full disk the embedded server only stops answering. Commands wait for room."""

    async def watch() -> None:
        reported = None
        while True:
            await asyncio.sleep(_DISK_CHECK_SECONDS)
            problem = await asyncio.to_thread(storage.disk_problem, server.folder)
            if problem and problem != reported:
                output.note(f"belay: {problem}")
            elif reported and not problem:
                try:
                    # Other commands share the server, so this one's exit must not cut it short.
                    await asyncio.shield(server.restart())
                except (UnavailableError, OSError) as error:
                    output.note(f"belay: {error}")
                    continue
            reported = problem

    watching = asyncio.create_task(watch())
    try:
        yield
    except UnavailableError as error:
        if problem := storage.disk_problem(server.folder):
            raise UnavailableError(problem) from error
        raise
    finally:
        watching.cancel()


def _names_a_server(connection: ConnectionOptions, options: Mapping[str, Any]) -> bool:
    try:
        settings = {**ClientConfig.load_client_connect_config(connection.profile), **options}
    except (RuntimeError, ValueError, OSError):
        return True  # The attempt to connect will report what is wrong with the settings.
    named = any(settings.get(name) for name in ("target_host", "api_key", "tls"))
    return named or (settings.get("namespace") or "default") != "default"
