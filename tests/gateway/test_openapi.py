"""Schemathesis sends what the OpenAPI document allows, and what it does not."""

import asyncio

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.gateway.support import serving, settled, start

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


def can_be_misused(described):
    """No request breaks the schema of an operation that takes only free text."""
    schemas = [parameter["schema"] for parameter in described.get("parameters", [])]
    return "requestBody" in described or any(schema.get("type") != "string" for schema in schemas)


def fuzz(operation, mode, url, known):
    @settings(
        max_examples=15,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode), st.booleans())
    def check(case, aimed):
        # Made-up names alone would never get past a 404.
        for place in (case.path_parameters, case.body) if aimed else ():
            if isinstance(place, dict):
                names = (
                    ("agent",) if place is case.body else ("id", "name", "agent", "chat", "thread")
                )
                place.update({name: known[name] for name in names if name in place})
        case.call_and_validate(base_url=url, checks=CHECKS, timeout=60)

    check()


@pytest.mark.parametrize("mode", list(GenerationMode))
async def test_no_request_gets_a_server_error_or_an_undocumented_answer(belay, mode):
    async with serving(belay) as http:
        known = {
            "agent": "echo",
            **dict.fromkeys(("name", "chat", "thread"), f"fuzzed-{mode.value}"),
        }
        known["id"] = await start(http, "echo", conversation=known["name"])
        await settled(http, known["id"])
        await http.get("/agents")
        document = (await http.get("/openapi.json")).json()
        schema = schemathesis.openapi.from_dict(document)
        schema.validate()
        for path, methods in document["paths"].items():
            for method, described in methods.items():
                if mode is GenerationMode.POSITIVE or can_be_misused(described):
                    operation = schema[path][method]
                    await asyncio.to_thread(fuzz, operation, mode, str(http.base_url), known)
