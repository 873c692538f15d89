"""Replays runs of `belay exec`, in which the script is the program."""

from collections.abc import Sequence

from strands_belay.app.spec import ProgramSpec
from strands_belay.cli.runtime.queues import digest
from strands_belay.cli.scripts.runs import AGENT
from strands_belay.contract import owners
from strands_belay.contract.errors import InvalidRequestError
from strands_belay.contract.views.run_file import AnsweredQuestion, RunFile


def is_of_a_script(file: RunFile) -> bool:
    context = file.run.context
    return file.run.agent == AGENT and isinstance(context, dict) and "script" in context


class ReplayedScript:
    def __init__(self, path: str, arguments: Sequence[str]) -> None:
        # This imports Strands, which the other commands must not wait for.
        from strands_belay.cli.scripts.script import Script, read_script

        source = read_script(path)
        try:
            self._script = Script(source, [path, *arguments])
        except (SyntaxError, ValueError) as error:
            raise InvalidRequestError(f"Cannot compile the script {path}: {error}.") from None
        self._arguments = digest(list(arguments))
        self._script.take_over_the_process()

    def spec_for(self, file: RunFile) -> ProgramSpec:
        if file.run.context.get("arguments") != self._arguments:
            raise InvalidRequestError(
                "The script ran with other arguments, which are not stored. Give them after `--`."
            )
        self._script.run_id = owners.unqualified(file.run.id)
        # Only a run with `--ask` has an interrupt among its questions.
        asks = any(
            isinstance(it, AnsweredQuestion) and it.type == "interrupt" for it in file.events
        )
        return self._script.spec(asks=asks)
