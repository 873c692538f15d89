"""One go at an app, in a folder and with a model of its own, and all that it left behind."""

import json
import os
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

from strands_belay.cli.runtime.queues import on_the_queue_of
from tests.cli.conftest import shell_on
from tests.gallery.model import Model
from tests.processes import PATIENCE, Process
from tests.support import eventually

FOLDER = Path(__file__).with_name("apps")


@asynccontextmanager
async def trial(env, app, folder):
    folder.mkdir()
    async with Model(app.plans, app.longest) as model, shell_on(env, folder) as sh:
        sh.variables = {
            name: it for name, it in sh.variables.items() if not name.startswith("AWS_")
        } | {
            "GALLERY_MODEL_URL": model.url,
            "STRANDS_WORKFLOW_DIR": "workflows",
            # A client that some library builds by itself must find no keys, and no way to AWS.
            "AWS_ENDPOINT_URL": model.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        yield Trial(sh, model)


class Trial:
    def __init__(self, sh, model):
        self.sh, self.model = sh, model

    async def python(self, *words):
        process = await Process.fork(*words, cwd=self.sh.folder, env=self.sh.variables, stderr=PIPE)
        return await process.ended()

    async def interrupt(self, words, run, point, signal):
        """Start a command, and signal it once the run with the id `run` has reached `point`."""
        self.model.holds, self.model.held = point.holds, []
        command = await self.sh.start(*words)

        async def is_there():
            assert command.code is None, command
            if len(self.model.held) < point.calls:
                return False
            progress = await (await on_the_queue_of(self.sh.belay, run)).get(run).progress()
            # A result that has not reached Temporal is part of the step that a crash may cost.
            unfinished = [it for it in progress.tools if it.name != point.inside]
            return progress.steps >= point.steps and not unfinished

        await eventually(is_there, PATIENCE)
        await command.ended(signal)
        self.model.holds = None
        return command

    @property
    def traces(self):
        """Each request that the model answered, each effect of a tool, and the stored session."""
        folder = self.sh.folder
        stored = sorted(folder.glob("sessions/**/message_*.json"))
        return {
            "calls": sorted(label for label, _ in self.model.answered),
            "effects": sorted((folder / "effects.txt").read_text().splitlines()),
            "requests": sorted(self.model.answered),
            "session": [json.loads(it.read_text())["message"]["content"] for it in stored],
        }
