"""Which of SageMaker's errors may pass. Strands raises them just as boto3 does."""

import asyncio

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse

from strands_belay.engine.attempt import failures
from tests.gateway.support import hosting
from tests.providers.dialects import DIALECTS


def in_the_stream(code):
    bedrock = DIALECTS["bedrock"]  # The two services frame their streams alike.
    return Response(bedrock.stream_error(code), media_type=bedrock.content_type)


def from_the_container(status):
    body = {"Message": "The container failed.", "OriginalStatusCode": status}
    return JSONResponse(body, 424, {"x-amzn-ErrorType": "ModelError"})


@pytest.mark.parametrize(
    ("reply", "code", "retryable"),
    [
        (in_the_stream("InternalStreamFailure"), "InternalStreamFailure", True),
        (in_the_stream("ModelStreamError"), "ModelStreamError", True),
        (from_the_container(503), "ModelError", True),
        (from_the_container(429), "ModelError", True),
        (from_the_container(0), "ModelError", True),
        (from_the_container(422), "ModelError", False),
    ],
)
async def test_an_error_is_retried_only_if_it_may_pass(reply, code, retryable):
    endpoint = FastAPI()
    endpoint.post("/endpoints/model/invocations-response-stream")(lambda: reply)
    async with hosting(endpoint) as http:
        session = boto3.Session("id", "secret", region_name="us-east-1")
        config = Config(retries={"total_max_attempts": 1})
        client = session.client("sagemaker-runtime", endpoint_url=str(http.base_url), config=config)
        invoke = client.invoke_endpoint_with_response_stream
        with pytest.raises(ClientError) as raised:
            await asyncio.to_thread(lambda: list(invoke(EndpointName="model", Body=b"{}")["Body"]))
    failure = failures.describe(raised.value)
    assert (code in failure.message, failure.retryable) == (True, retryable), failure.message
