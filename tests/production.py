"""Puts what a production cluster does differently in front of Temporal's development server.

`BELAY_TEST_PRODUCTION=1` turns all of it on, in the tests' own process and in their workers.

| In production | Here |
|---|---|
| No eager activities, and a workflow is deleted only after its close is processed | `OPTIONS` |
| With archival reads on, a missing run id is INVALID_ARGUMENT | `_as_in_production` |
| Long polls of history are the first requests to be throttled | `_as_in_production` |
| A codec calls a key service | `SlowCodec` |

A namespace cannot have a retention of under an hour, so tests end it with `support.expire`.
"""

import asyncio
import dataclasses
import os
import random
import sys
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.service import RPCError, RPCStatusCode, _BridgeServiceClient

VARIABLE = "BELAY_TEST_PRODUCTION"
CODEC_SECONDS = 0.02
_THROTTLED_SHARE = 0.1
_THROTTLED_SECONDS = 0.1
OPTIONS = [
    word
    for value in (
        "system.enableActivityEagerExecution=false",
        "history.transferProcessorEnsureCloseBeforeDelete=true",
        # A delete waits for this record of progress, which by default is made every 30 s.
        'history.transferProcessorUpdateAckInterval="500ms"',
    )
    for word in ("--dynamic-config-value", value)
]

_real_call, _real_init = _BridgeServiceClient._rpc_call, Client.__init__


class SlowCodec(PayloadCodec):
    """It changes nothing, so that a test's other tools can still read the payloads."""

    async def encode(self, payloads):
        await asyncio.sleep(CODEC_SECONDS)
        return list(payloads)

    decode = encode


def is_asked_for():
    return os.environ.get(VARIABLE) == "1"


def is_throttled():
    return random.random() < _THROTTLED_SHARE


def server_options():
    return OPTIONS if is_asked_for() else []


def imitate_if_asked():
    """For the rest of this process."""
    if is_asked_for():
        imitating()


def imitating(*, codec=True):
    """It begins at once, and the context that it returns ends it."""
    patches = ExitStack()
    patches.enter_context(patch.object(_BridgeServiceClient, "_rpc_call", _as_in_production))
    if codec:
        patches.enter_context(patch.object(Client, "__init__", _with_a_slow_codec))
    return patches


def _with_a_slow_codec(client, *arguments, data_converter=DataConverter.default, **options):
    if data_converter.payload_codec is None:
        data_converter = dataclasses.replace(data_converter, payload_codec=SlowCodec())
    _real_init(client, *arguments, data_converter=data_converter, **options)


async def _as_in_production(service_client, rpc, req, **options):
    call, request = partial(_real_call, service_client, rpc, req, **options), req
    if rpc != "get_workflow_execution_history" or not _is_called_by_belay():
        return await call()
    if request.wait_new_event and is_throttled():
        # This is what is left once the SDK's own retries have run out.
        await asyncio.sleep(_THROTTLED_SECONDS)
        raise RPCError("namespace rate limit exceeded", RPCStatusCode.RESOURCE_EXHAUSTED, b"")
    try:
        return await call()
    except RPCError as error:
        asks_the_archive = request.execution.run_id and not request.skip_archival
        if error.status == RPCStatusCode.NOT_FOUND and asks_the_archive:
            message = "Requested workflow history not found, may have passed retention period."
            raise RPCError(message, RPCStatusCode.INVALID_ARGUMENT, b"") from None
        raise


def _is_called_by_belay():
    """A test's own look at a history is not what is being tested."""
    frame = sys._getframe()
    while frame.f_globals["__name__"].startswith((__name__, "temporalio")):
        frame = frame.f_back
    return frame.f_globals["__name__"].startswith("strands_belay")
