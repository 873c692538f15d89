"""`JwtVerifier`, with a secret and with keys that a server on loopback publishes."""

import base64
import time
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from jwt.algorithms import ECAlgorithm, HMACAlgorithm, RSAAlgorithm

from strands_belay import AgentSpec, BelayPlugin, InvalidRequestError, OwnerLimits
from strands_belay.devserver.process import free_port
from strands_belay.gateway import JwtVerifier
from strands_belay.testing import ToolUse
from tests.gateway.support import assert_refused, chatting, hosting, serving, settled, start
from tests.support import Counted, needing_approval, next_event, scripted, unique

SECRET = "s" * 64


def token(key=SECRET, algorithm="HS256", kid=None, **claims):
    claims = {"sub": "ann", "aud": "belay", "iss": "us", "exp": time.time() + 600} | claims
    present = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(present, key, algorithm, headers={"kid": kid} if kid else None)


def bearer(text):
    return {"Authorization": f"Bearer {text}"}


async def test_a_token_names_the_owner_over_http_and_on_a_socket(belay):
    verifier = JwtVerifier(
        audience="belay", secret=SECRET, owner_claim="uid", operator_token="operator"
    )
    async with serving(belay, identify=verifier) as http:
        http.headers.update(bearer(token(uid=17)))
        state = await settled(http, id := await start(http, "echo"))
        assert state["owner"] == "17"
        assert (await http.get(f"/runs/{id}", headers=bearer(token(uid=18)))).status_code == 404
        qualified = belay.as_owner("17").get(id).workflow_id
        assert (await http.get(f"/runs/{qualified}", headers=bearer("operator"))).is_success
        offer = base64.urlsafe_b64encode(token(uid=17).encode()).decode().rstrip("=")
        async with chatting(http, subprotocols=["belay", f"bearer.{offer}"]) as chat:
            assert (await chat.ask("attach", run=id))["type"] == "attached"


async def test_a_claim_says_who_is_an_operator_and_only_they_may_approve(env):
    def build():
        agent = scripted(ToolUse("work"), "Done.", tools=[Counted().tool])()
        return needing_approval(agent, "work")

    verifier = JwtVerifier(audience="belay", secret=SECRET, operator_claim="roles=admin")
    ann, maria = bearer(token(roles="administrator")), bearer(token(sub="maria", roles=["admin"]))
    spec = AgentSpec(build, answered_by="operator")
    plugin = BelayPlugin({"a": spec}, owner_limits=lambda owner: OwnerLimits(steps=9))
    async with env.worker(plugin) as belay, serving(belay, identify=verifier) as http:
        http.headers.update(ann)
        me = {"name": "maria", "owner": None, "operator": True}
        assert (await http.get("/me", headers=maria)).json() == me
        first = await http.post("/runs", json={"agent": "a", "prompt": "go", "priority": 1})
        assert_refused(first, 403, "Only the operator")
        await settled(http, id := await start(http, "a", priority=5))
        run, yes = belay.as_owner("ann").get(id), {"answers": {"q1": "yes"}}
        assert_refused(await http.post(f"/runs/{id}/respond", json=yes), 403, "Only the operator")
        await http.post(f"/runs/{run.workflow_id}/respond", json=yes, headers=maria)
        assert (await next_event(run, "answered")).by == "maria"
        await run.result()
        assert (await http.get("/spend?owner=ann", headers=maria)).json()["used"]["steps"] == 2
        assert (await http.get("/spend")).json()["limit"] == {"steps": 9}
        assert_refused(await http.get("/spend?owner=bob"), 403, "Only the operator")
    with pytest.raises(InvalidRequestError, match="NAME=VALUE"):
        JwtVerifier(audience="belay", secret=SECRET, operator_claim="admin")


async def test_a_claim_in_the_context_cannot_be_supplied_by_the_request(belay):
    verifier = JwtVerifier(audience="belay", secret=SECRET, context_claims=["value"])
    context = {"value": "admin", "theme": "dark"}
    async with serving(belay, identify=verifier) as http:
        for claim in ("member", None):
            http.headers.update(bearer(token(value=claim)))
            id = await start(http, "echo", context=context)
            handle = belay.client.get_workflow_handle(belay.as_owner("ann").get(id).workflow_id)
            started = (await handle.fetch_history()).events[0]
            payloads = started.workflow_execution_started_event_attributes.input.payloads
            [request] = await belay.client.data_converter.decode(payloads)
            assert request["context"] == context | {"value": claim}


async def test_a_bad_token_is_refused_with_the_cause(belay):
    verifier = JwtVerifier(audience="belay", secret=SECRET, issuer="us")
    async with serving(belay, identify=verifier) as http:
        assert_refused(await http.get("/agents"), 401, "There is no token")
        for bad, cause in [
            (token(exp=time.time() - 60), "expired"),
            (token(exp=None), '"exp"'),
            (token(nbf=time.time() + 600), "not yet valid"),
            (token(aud="another"), "Audience"),
            (token(aud=None), '"aud"'),
            (token(iss="them"), "issuer"),
            (token(sub=None), '"sub"'),
            (token(sub=""), "names no owner"),
            (token("x" * 64), "Signature"),
            (token(None, "none"), "alg"),
            ("nonsense", "not valid"),
        ]:
            response = await http.get("/agents", headers=bearer(bad))
            assert_refused(response, 401, cause)
            assert response.headers["www-authenticate"] == "Bearer"
            assert bad not in response.text
        assert (await http.get("/agents", headers=bearer(token()))).is_success


async def test_keys_come_from_a_jwks_address_and_are_cached(belay):
    ours, theirs = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    keys = [
        ECAlgorithm.to_jwk(ours.public_key(), as_dict=True) | {"kid": "one"},
        HMACAlgorithm.to_jwk(SECRET, as_dict=True) | {"kid": "shared"},
    ]
    issuer, fetches = FastAPI(), []

    @issuer.get("/jwks")
    def publish():
        fetches.append(1)
        return {"keys": keys}

    async with hosting(issuer) as published:
        verifier = JwtVerifier(audience="belay", jwks_url=str(published.base_url.join("/jwks")))
        async with serving(belay, identify=verifier) as http:
            http.headers.update(bearer(token(ours, "ES256", "one")))
            assert (await settled(http, await start(http, "echo")))["owner"] == "ann"
            assert len(fetches) == 1
            for bad in [
                token(theirs, "ES256", "one"),
                token(SECRET, "HS256", "one"),
                token(SECRET, "HS256", "shared"),
                token(ours, "ES256"),
                *(token(theirs, "ES256", unique()) for _ in range(10)),
            ]:
                assert_refused(await http.get("/agents", headers=bearer(bad)), 401, "not valid")
            assert len(fetches) <= 2


async def test_the_last_good_keys_outlast_an_outage_for_an_hour(belay, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("strands_belay.gateway.jwts.time", clock)
    private = rsa.generate_private_key(65537, 2048)
    public = RSAAlgorithm.to_jwk(private.public_key(), as_dict=True)
    published = {"keys": [public | {"kid": "any"}, public | {"kid": "fixed", "alg": "RS256"}]}
    issuer, fetches = FastAPI(), []

    @issuer.get("/jwks")
    def publish():
        fetches.append(clock.now)
        return JSONResponse(published, 200 if published else 500)

    async def status_at(now, kid="any"):
        clock.now = now
        return (await http.get("/agents", headers=bearer(token(private, "PS256", kid)))).status_code

    async with hosting(issuer) as site:
        verifier = JwtVerifier(audience="belay", jwks_url=str(site.base_url.join("/jwks")))
        async with serving(belay, identify=verifier) as http:
            assert [await status_at(0), await status_at(0, "fixed")] == [200, 401]
            published = None
            assert [await status_at(60, "new") for _ in range(2)] == [503, 503]
            assert [await status_at(now) for now in (61, 600, 601, 3599)] == [200] * 4
            assert await status_at(3601) == 503
            assert fetches == [0, 60, 600, 3599]
            published = {"keys": [public | {"kid": "new"}]}
            assert [await status_at(3700, "new"), await status_at(3700)] == [200, 401]
            published = {"keys": []}
            assert await status_at(4100, "new") == 401


async def test_an_issuer_that_is_down_is_503_and_not_401(belay):
    verifier = JwtVerifier(audience="belay", jwks_url=f"http://127.0.0.1:{free_port()}/jwks")
    async with serving(belay, identify=verifier) as http:
        response = await http.get("/agents", headers=bearer(token(kid="one")))
        assert_refused(response, 503, "cannot fetch the keys")


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({}, "a secret or a JWKS address"),
        ({"secret": SECRET, "jwks_url": "https://127.0.0.1/jwks"}, "not both"),
        ({"secret": ""}, "at least 32 bytes"),
        ({"secret": SECRET, "audience": ""}, "need an audience"),
        ({"jwks_url": "http://issuer.invalid/jwks"}, "must start with https://"),
        ({"secret": SECRET, "context_claims": "role"}, "as a list"),
    ],
)
def test_unsafe_settings_are_refused_before_any_request(options, fault):
    with pytest.raises(InvalidRequestError, match=fault):
        JwtVerifier(**{"audience": "belay"} | options)
