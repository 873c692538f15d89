"""Makes one traced run that calls a remote agent, and prints its spans and what the agent got."""

import asyncio
import json
import sys

from opentelemetry import trace
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.middleware.base import BaseHTTPMiddleware
from temporalio.contrib.opentelemetry import OpenTelemetryPlugin, create_tracer_provider
from temporalio.worker import Worker

from strands_belay import Belay, BelayPlugin
from tests.a2a.reference import reference
from tests.a2a.support import calling
from tests.support import unique


async def main(address):
    provider, exporter, parents = create_tracer_provider(), InMemorySpanExporter(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

    async def record(request, call_next):
        parents.append(request.headers.get("traceparent"))
        return await call_next(request)

    tracing = OpenTelemetryPlugin(add_temporal_spans=True)
    belay = await Belay.connect(address, task_queue=unique(), plugins=[tracing])
    async with reference() as remote:
        remote.app.add_middleware(BaseHTTPMiddleware, dispatch=record)
        plugin = BelayPlugin({"a": calling(remote.url)})
        async with Worker(belay.client, task_queue=belay.task_queue, plugins=[plugin]):
            with trace.get_tracer(__name__).start_as_current_span("caller") as caller:
                result = await (await belay.start("a", "go")).result()
    spans = exporter.get_finished_spans()
    report = {
        "text": result.text,
        "trace": f"{caller.get_span_context().trace_id:032x}",
        "names": [span.name for span in spans],
        "errors": [span.name for span in spans if not span.status.is_ok],
        "parents": parents,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
