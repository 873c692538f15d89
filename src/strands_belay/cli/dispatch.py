"""Finds the command that the arguments name, and turns its errors into one line each."""

import os
import signal
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Group, Parameter

from strands_belay.cli import exits, output
from strands_belay.cli.commands import (
    bulk,
    chat,
    control,
    conversations,
    demo,
    doctor,
    execute,
    launch,
    reading,
    replaying,
    serve,
    serving,
)
from strands_belay.contract.errors import BelayError, UnavailableError

_COMMANDS: dict[str, list[Callable[..., int]]] = {
    "Try an agent": [demo.demo, execute.exec_, launch.run, chat.chat],
    "Serve an app": [serving.dev, serving.worker, serve.serve, doctor.doctor],
    "Direct a run": [
        *(launch.start, control.stop, launch.resume, control.respond, control.steer),
        *(bulk.stop_all, bulk.resume_all, control.spend),
    ],
    "Look": [
        *(reading.watch, reading.status, reading.result),
        *(reading.messages, reading.list_, reading.agents),
    ],
    "Replay": [replaying.export, replaying.replay],
}


def dispatch(arguments: Sequence[str]) -> int:
    output.prepare()
    arguments = execute.end_options_at_the_script(arguments)
    try:
        command, bound, _ = _app().parse_args(arguments, print_error=False, exit_on_error=False)
        return int(command(*bound.args, **bound.kwargs) or exits.OK)
    except CycloptsError as error:
        return _fail(str(error), exits.REFUSED)
    except UnavailableError as error:
        return _fail(str(error), exits.UNAVAILABLE)
    except BelayError as error:
        return _fail(str(error), exits.REFUSED)
    except BrokenPipeError:
        # Python would flush into the closed pipe as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exits.signalled(signal.SIGPIPE)


def _app() -> App:
    app = App(
        name="belay",
        help="Run Strands agents that can be stopped, and that survive a crash.",
        version=_version,
        default_parameter=Parameter(negative=()),
    )
    for title, commands in _COMMANDS.items():
        group = Group.create_ordered(title)
        for place, command in enumerate(commands):
            app.command(command, group=group, sort_key=place)
    conversation = App(
        name="conversation", help="List, read, import, close or delete conversations.", group=group
    )
    for place, command in enumerate(conversations.COMMANDS):
        conversation.command(command, sort_key=place)
    app.command(conversation)
    return app


def _version() -> str:
    from importlib.metadata import version

    return version("strands-belay")


def _fail(message: str, code: int) -> int:
    output.note(f"belay: {message}")
    return code
