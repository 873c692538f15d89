"""What each provider sends and refuses, and Strands' real model class pointed at a mock of it.

The clients' own retries are off, so that each request that a mock sees is one that Belay caused.
"""

import base64
import json
import struct
import zlib

import boto3
import botocore.session
import httpx
from botocore.config import Config
from botocore.credentials import CredentialResolver
from strands.models import BedrockModel
from strands.models.anthropic import AnthropicModel
from strands.models.gemini import GeminiModel
from strands.models.openai import OpenAIModel
from strands.models.openai_responses import OpenAIResponsesModel

from tests.providers import rules
from tests.providers.rules import Message

ARGUMENTS = '{"a": 1, "b": 2}'
COMPLAINT = "The mock says no."
BAD_IMAGE = b"This is no image."
_SIGNATURE = base64.b64encode(b"signed").decode()


class Dialect:
    """In `opening` and `closing`, `id` names the response and `calls` maps ids to tools' names."""

    content_type = "text/event-stream"
    checks = ()

    def complaint(self, body, messages):
        if base64.b64encode(BAD_IMAGE).decode() in json.dumps(body):
            return "Could not process the image."
        return next(filter(None, (check(messages) for check in self.checks)), None)

    def _data(self, value):
        return f"data: {json.dumps(value)}\n\n".encode()

    def _event(self, type, **fields):
        return f"event: {type}\n".encode() + self._data({"type": type, **fields})


def _parts(content):
    if isinstance(content, str):
        return [("text", content)]
    return [("text", it["text"]) if "text" in it else ("other", "") for it in content or []]


class OpenAI(Dialect):
    checks = (rules.not_empty, rules.results_follow_uses)

    def model(self, url, key="dummy", timeout=120):
        arguments = {"base_url": f"{url}/v1", "api_key": key, "max_retries": 0, "timeout": timeout}
        return OpenAIModel(client_args=arguments, model_id="mock")

    def opening(self, id):
        return [self._delta({"role": "assistant"})]

    def word(self, text):
        return self._delta({"content": text})

    def closing(self, id, calls, cut):
        uses = [
            {"index": index, "id": call, "function": {"name": name, "arguments": ARGUMENTS}}
            for index, (call, name) in enumerate(calls.items())
        ]
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        return [
            *(self._delta({"tool_calls": [{**use, "type": "function"}]}) for use in uses),
            self._delta({}, "length" if cut else "tool_calls" if calls else "stop"),
            self._data({"choices": [], "usage": usage}),
            b"data: [DONE]\n\n",
        ]

    def read(self, body):
        for it in body["messages"]:
            if it["role"] == "tool":
                yield Message("user", [("result", it["tool_call_id"])])
            elif it["role"] != "system":
                uses = [("use", call["id"]) for call in it.get("tool_calls", [])]
                yield Message(it["role"], _parts(it.get("content")) + uses)

    def error(self, code, message=COMPLAINT):
        return {"error": {"message": message, "type": code, "param": None, "code": code}}

    def stream_error(self, code):
        return self._data(self.error(code))

    def _delta(self, delta, reason=None):
        return self._data({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})


class Responses(OpenAI):
    checks = (rules.not_empty, rules.uses_and_results_match)

    def __init__(self, stateful=False):
        self.stateful = stateful

    def model(self, url, key="dummy", timeout=120):
        arguments = {"base_url": f"{url}/v1", "api_key": key, "max_retries": 0, "timeout": timeout}
        return OpenAIResponsesModel(client_args=arguments, model_id="mock", stateful=self.stateful)

    def opening(self, id):
        return [self._event("response.created", response={"id": id})]

    def word(self, text):
        return self._event("response.output_text.delta", delta=text)

    def closing(self, id, calls, cut):
        for call, name in calls.items():
            item = {"type": "function_call", "id": f"fc_{call}", "call_id": call, "name": name}
            yield self._event("response.output_item.added", item=item)
            yield self._event(
                "response.function_call_arguments.done", item_id=item["id"], arguments=ARGUMENTS
            )
        response = {"id": id, "usage": {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}}
        if cut:
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._event("response.incomplete" if cut else "response.completed", response=response)

    def read(self, body):
        for item in body["input"]:
            if item.get("type") == "function_call":
                yield Message("assistant", [("use", item["call_id"])])
            elif item.get("type") == "function_call_output":
                yield Message("user", [("result", item["call_id"])])
            elif item["role"] != "developer":
                yield Message(item["role"], _parts(item["content"]))

    def stream_error(self, code):
        return self._event("response.failed", response=self.error(code))


class Anthropic(Dialect):
    checks = (
        rules.not_empty,
        rules.no_blank_text,
        rules.unique_ids,
        rules.results_follow_uses,
        rules.ends_with_the_user,
    )

    def model(self, url, key="dummy", timeout=120):
        arguments = {"base_url": url, "api_key": key, "max_retries": 0, "timeout": timeout}
        return AnthropicModel(client_args=arguments, model_id="mock", max_tokens=100)

    def opening(self, id):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock"}
        message |= {"content": [], "usage": {"input_tokens": 10, "output_tokens": 0}}
        return [
            self._event("message_start", message=message),
            self._event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ]

    def word(self, text):
        delta = {"type": "text_delta", "text": text}
        return self._event("content_block_delta", index=0, delta=delta)

    def closing(self, id, calls, cut):
        yield self._event("content_block_stop", index=0)
        for index, (call, name) in enumerate(calls.items(), 1):
            use = {"type": "tool_use", "id": call, "name": name, "input": {}}
            arguments = {"type": "input_json_delta", "partial_json": ARGUMENTS}
            yield self._event("content_block_start", index=index, content_block=use)
            yield self._event("content_block_delta", index=index, delta=arguments)
            yield self._event("content_block_stop", index=index)
        reason = {"stop_reason": "max_tokens" if cut else "tool_use" if calls else "end_turn"}
        yield self._event("message_delta", delta=reason, usage={"output_tokens": 5})
        yield self._event("message_stop")

    def read(self, body):
        def block(it):
            if it["type"] == "tool_use":
                return "use", it["id"]
            return ("result", it["tool_use_id"]) if "tool_use_id" in it else _parts([it])[0]

        return [Message(it["role"], [*map(block, it["content"])]) for it in body["messages"]]

    def error(self, code, message=COMPLAINT):
        return {"type": "error", "error": {"type": code, "message": message}}

    def stream_error(self, code):
        return self._event(**self.error(code))


class Bedrock(Dialect):
    content_type = "application/vnd.amazon.eventstream"
    model_id = "anthropic.claude-mock"
    checks = (*Anthropic.checks, rules.starts_with_the_user)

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
            model_id=self.model_id,
        )

    def opening(self, id):
        return [self._event("messageStart", role="assistant")]

    def word(self, text):
        return self._event("contentBlockDelta", contentBlockIndex=0, delta={"text": text})

    def closing(self, id, calls, cut):
        yield self._event("contentBlockStop", contentBlockIndex=0)
        for index, (call, name) in enumerate(calls.items(), 1):
            start = {"toolUse": {"toolUseId": call, "name": name}}
            delta = {"toolUse": {"input": ARGUMENTS}}
            yield self._event("contentBlockStart", contentBlockIndex=index, start=start)
            yield self._event("contentBlockDelta", contentBlockIndex=index, delta=delta)
            yield self._event("contentBlockStop", contentBlockIndex=index)
        reason = "max_tokens" if cut else "tool_use" if calls else "end_turn"
        usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
        yield self._event("messageStop", stopReason=reason)
        yield self._event("metadata", usage=usage, metrics={"latencyMs": 1})

    def read(self, body):
        def block(it):
            if "toolUse" in it:
                return "use", it["toolUse"]["toolUseId"]
            return (
                ("result", it["toolResult"]["toolUseId"]) if "toolResult" in it else _parts([it])[0]
            )

        return [Message(it["role"], [*map(block, it["content"])]) for it in body["messages"]]

    def complaint(self, body, messages):
        if "toolConfig" not in body and any(message.all("use") for message in messages):
            return "The toolConfig field must be defined when using toolUse and toolResult blocks."
        return super().complaint(body, messages)

    def error(self, code, message=COMPLAINT):
        return {"message": message}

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


class Llama(Bedrock):
    model_id = "meta.llama-mock"
    checks = (*Bedrock.checks, rules.results_have_their_own_turn, rules.roles_alternate)


class Gemini(Dialect):
    checks = (
        rules.not_empty,
        rules.no_blank_text,
        rules.results_follow_uses,
        rules.results_have_their_own_message,
        rules.uses_follow_the_user,
        rules.ends_with_the_user,
    )

    def __init__(self, aiohttp=True):
        self.aiohttp = aiohttp

    def model(self, url, key="dummy", timeout=120):
        options = {
            "base_url": url,
            "timeout": int(timeout * 1000),
            "retry_options": {"attempts": 1},
        }
        if not self.aiohttp:
            # Google's client uses aiohttp wherever it is installed, unless it is given another.
            options["httpx_async_client"] = httpx.AsyncClient()
        arguments = {"api_key": key, "vertexai": False, "http_options": options}
        return GeminiModel(client_args=arguments, model_id="mock")

    def opening(self, id):
        return []

    def word(self, text):
        return self._data(
            {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]}
        )

    def closing(self, id, calls, cut):
        parts = [
            {
                "functionCall": {"id": call, "name": name, "args": json.loads(ARGUMENTS)},
                "thoughtSignature": _SIGNATURE,
            }
            for call, name in calls.items()
        ]
        candidate = {
            "content": {"role": "model", "parts": parts},
            "finishReason": "MAX_TOKENS" if cut else "STOP",
        }
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
        return [self._data({"candidates": [candidate], "usageMetadata": usage})]

    def read(self, body):
        def block(it):
            if "functionCall" in it:
                return "use", it["functionCall"]["id"]
            if "functionResponse" in it:
                return "result", it["functionResponse"]["id"]
            return _parts([it])[0]

        for it in body["contents"]:
            role = "user" if it["role"] == "user" else "assistant"
            yield Message(role, [*map(block, it.get("parts", []))])

    def complaint(self, body, messages):
        parts = [part for content in body["contents"] for part in content.get("parts", [])]
        if any("functionCall" in it and it.get("thoughtSignature") != _SIGNATURE for it in parts):
            return "Function call is missing a thought_signature."
        return super().complaint(body, messages)

    def error(self, code, message=COMPLAINT):
        return {
            "error": {"code": _GEMINI_STATUS.get(code, 400), "message": message, "status": code}
        }

    def stream_error(self, code):
        return self._data(self.error(code))


_GEMINI_STATUS = {
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 429,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
DIALECTS = {
    "openai": OpenAI(),
    "responses": Responses(),
    "stateful": Responses(stateful=True),
    "anthropic": Anthropic(),
    "bedrock": Bedrock(),
    "llama": Llama(),
    "gemini": Gemini(),
    "gemini_httpx": Gemini(aiohttp=False),
}
# These differ in how they connect and fail.
CLIENTS = [name for name in DIALECTS if name not in ("stateful", "llama")]
# These differ in the conversations that they accept.
PROVIDERS = [name for name in DIALECTS if name != "gemini_httpx"]
