"""What each provider puts on the wire, and Strands' real model class pointed at a mock of it.

The clients' own retries are off, so that each request that a mock sees is one that Belay caused.
"""

import json
import struct
import zlib

import boto3
import botocore.session
from botocore.config import Config
from botocore.credentials import CredentialResolver
from strands.models import BedrockModel
from strands.models.anthropic import AnthropicModel
from strands.models.openai import OpenAIModel

ARGUMENTS = '{"a": 1, "b": 2}'
COMPLAINT = "The mock says no."


class OpenAI:
    content_type = "text/event-stream"

    def model(self, url, key="dummy", timeout=120):
        arguments = {"base_url": f"{url}/v1", "api_key": key, "max_retries": 0, "timeout": timeout}
        return OpenAIModel(client_args=arguments, model_id="mock")

    def opening(self):
        return [self._delta({"role": "assistant"})]

    def word(self, text):
        return self._delta({"content": text})

    def closing(self, tool):
        function = {"name": "add", "arguments": ARGUMENTS}
        call = {"index": 0, "id": "call_1", "type": "function", "function": function}
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        return [
            *([self._delta({"tool_calls": [call]})] if tool else []),
            self._delta({}, "tool_calls" if tool else "stop"),
            self._data({"choices": [], "usage": usage}),
            b"data: [DONE]\n\n",
        ]

    def error(self, code):
        return {"error": {"message": COMPLAINT, "type": code, "param": None, "code": code}}

    def stream_error(self, code):
        return self._data(self.error(code))

    def _delta(self, delta, reason=None):
        return self._data({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    def _data(self, value):
        return f"data: {json.dumps(value)}\n\n".encode()


class Anthropic:
    content_type = "text/event-stream"

    def model(self, url, key="dummy", timeout=120):
        arguments = {"base_url": url, "api_key": key, "max_retries": 0, "timeout": timeout}
        return AnthropicModel(client_args=arguments, model_id="mock", max_tokens=100)

    def opening(self):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock"}
        message |= {"content": [], "usage": {"input_tokens": 10, "output_tokens": 0}}
        return [
            self._event("message_start", message=message),
            self._event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ]

    def word(self, text):
        delta = {"type": "text_delta", "text": text}
        return self._event("content_block_delta", index=0, delta=delta)

    def closing(self, tool):
        use = {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {}}
        arguments = {"type": "input_json_delta", "partial_json": ARGUMENTS}
        call = [
            self._event("content_block_start", index=1, content_block=use),
            self._event("content_block_delta", index=1, delta=arguments),
            self._event("content_block_stop", index=1),
        ]
        reason = {"stop_reason": "tool_use" if tool else "end_turn"}
        return [
            self._event("content_block_stop", index=0),
            *(call if tool else []),
            self._event("message_delta", delta=reason, usage={"output_tokens": 5}),
            self._event("message_stop"),
        ]

    def error(self, code):
        return {"type": "error", "error": {"type": code, "message": COMPLAINT}}

    def stream_error(self, code):
        return self._event(**self.error(code))

    def _event(self, type, **fields):
        return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


class Bedrock:
    content_type = "application/vnd.amazon.eventstream"

    def model(self, url, key="dummy", timeout=120, attempts=1):
        core = botocore.session.Session()
        # With no provider in the chain, nothing looks for this machine's credentials.
        core.register_component("credential_provider", CredentialResolver([]))
        return BedrockModel(
            boto_session=boto3.Session(key, key, region_name="us-east-1", botocore_session=core),
            boto_client_config=Config(
                retries={"total_max_attempts": attempts}, read_timeout=timeout
            ),
            endpoint_url=url,
            model_id="mock",
        )

    def opening(self):
        return [self._event("messageStart", role="assistant")]

    def word(self, text):
        return self._event("contentBlockDelta", contentBlockIndex=0, delta={"text": text})

    def closing(self, tool):
        start = {"toolUse": {"toolUseId": "tooluse_1", "name": "add"}}
        delta = {"toolUse": {"input": ARGUMENTS}}
        call = [
            self._event("contentBlockStart", contentBlockIndex=1, start=start),
            self._event("contentBlockDelta", contentBlockIndex=1, delta=delta),
            self._event("contentBlockStop", contentBlockIndex=1),
        ]
        usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
        return [
            self._event("contentBlockStop", contentBlockIndex=0),
            *(call if tool else []),
            self._event("messageStop", stopReason="tool_use" if tool else "end_turn"),
            self._event("metadata", usage=usage, metrics={"latencyMs": 1}),
        ]

    def error(self, code):
        return {"message": COMPLAINT}

    def stream_error(self, code):
        return self._frame("exception", code, self.error(code))

    def _event(self, name, **fields):
        return self._frame("event", name, fields)

    def _frame(self, kind, name, fields):
        named = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
        headers = b"".join(
            struct.pack(f"!B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
            for key, value in named.items()
        )
        payload = json.dumps(fields).encode()
        frame = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
        frame += struct.pack("!I", zlib.crc32(frame)) + headers + payload
        return frame + struct.pack("!I", zlib.crc32(frame))


DIALECTS = {"openai": OpenAI(), "anthropic": Anthropic(), "bedrock": Bedrock()}
