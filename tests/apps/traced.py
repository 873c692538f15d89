"""Makes one traced run, with rollovers, and prints the names of the spans by trace."""

import asyncio
import json
import sys
from collections import defaultdict

from opentelemetry import trace
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from temporalio.contrib.opentelemetry import OpenTelemetryPlugin, create_tracer_provider
from temporalio.worker import Worker

from strands_belay import Belay, BelayPlugin
from strands_belay.testing import ToolUse
from tests.support import Counted, scripted, unique


async def main(address):
    provider, exporter = create_tracer_provider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    tracing = OpenTelemetryPlugin(add_temporal_spans=True)
    belay = await Belay.connect(address, task_queue=unique(), plugins=[tracing])
    factory = scripted(*[ToolUse("work")] * 8, "Done.", tools=[Counted().tool])
    plugin = BelayPlugin({"a": factory}, rollover_after=5)
    async with Worker(belay.client, task_queue=belay.task_queue, plugins=[plugin]):
        with trace.get_tracer(__name__).start_as_current_span("caller"):
            await (await belay.start("a", "go")).result()
    traces = defaultdict(list)
    for span in exporter.get_finished_spans():
        traces[span.context.trace_id].append(span.name)
    print(json.dumps(traces))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
