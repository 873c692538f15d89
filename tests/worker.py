"""The program of a test's worker process. It takes an app, an address and a task queue."""

import asyncio
import faulthandler
import logging
import sys

from strands_belay import Belay
from strands_belay.cli.runtime.apps import load_app
from strands_belay.worker import calm_collector, serve
from tests import production


def main(target, address, task_queue):
    async def work():
        app = load_app(target)
        await serve(app, await Belay.connect(address, task_queue=task_queue, **app.client_options))

    calm_collector()
    production.imitate_if_asked()
    faulthandler.enable()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("strands_belay").setLevel(logging.INFO)
    asyncio.run(work())


if __name__ == "__main__":
    main(*sys.argv[1:])
