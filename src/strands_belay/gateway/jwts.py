"""An `identify` function that takes the owner from a signed JSON Web Token."""

import json
import logging
import math
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import jwt
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from strands_belay.contract.errors import InvalidRequestError, UnavailableError
from strands_belay.gateway.callers import Caller, bearer_tokens, check_token, offers_token

logger = logging.getLogger("strands_belay.gateway")

_SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
_LEAST_SECRET_BYTES = 32
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CLOCK_SKEW_SECONDS = 30
_FRESH_SECONDS = 300
_USABLE_SECONDS = 3600
"""While the issuer is down it cannot withdraw a key, so the last good ones must expire."""
_BETWEEN_FETCHES_SECONDS = 10
_TIMEOUT_SECONDS = 5
_RSA_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]


class JwtVerifier:
    """Pass it as `identify`. A token must be signed, be for `audience`, and have an expiry.

    Clocks may differ by 30 s. A bad token gets 401 with the cause. Keys are fetched again after
    five minutes, or for an unknown `kid`, and at most once in 10 s. While the issuer is down, the
    last good keys are used for an hour from their fetch. After that, or for a `kid` that they lack,
    the answer is 503.

    Args:
        audience: What the token's `aud` must hold.
        secret: The key of tokens signed with HMAC. Give this or `jwks_url`.
        jwks_url: Where the issuer publishes its public keys.
        issuer: What the token's `iss` must be, if anything.
        owner_claim: The claim that names the owner.
        context_claims: Claims to put in the caller's `context`. A missing one is None there.
        operator_claim: `NAME=VALUE`. A token whose claim is that, or is a list with that in it, is
            an operator's. Its `owner_claim` is then the operator's name.
        operator_token: A plain bearer token whose holder is the operator.
    """

    def __init__(
        self,
        *,
        audience: str,
        secret: str | None = None,
        jwks_url: str | None = None,
        issuer: str | None = None,
        owner_claim: str = "sub",
        context_claims: Sequence[str] = (),
        operator_claim: str | None = None,
        operator_token: str | None = None,
    ) -> None:
        _check_key_source(secret, jwks_url)
        check_token(operator_token)
        if not audience:
            raise InvalidRequestError(
                "JWTs need an audience, or a token made for any other service would pass."
            )
        if isinstance(context_claims, str):
            raise InvalidRequestError("Give context_claims as a list, not as one string.")
        self._audience, self._issuer, self._secret = audience, issuer, secret or ""
        self._owner_claim, self._context_claims = owner_claim, context_claims
        name, _, value = (operator_claim or "").partition("=")
        if operator_claim is not None and not (name and value):
            raise InvalidRequestError(
                f"The operator's claim is NAME=VALUE, such as role=admin, not {operator_claim!r}."
            )
        self._operator_claim = (name, value) if name else None
        self._operator_token = operator_token
        self._keys = _SigningKeys(jwks_url) if jwks_url else None

    def __call__(self, connection: HTTPConnection) -> Caller:
        """It blocks while it fetches keys, so the gateway calls it in a thread."""
        if self._operator_token and offers_token(connection, self._operator_token):
            return Caller.operator()
        if not (tokens := bearer_tokens(connection)):
            raise _refusal("There is no token. Send the header `Authorization: Bearer JWT`.")
        try:
            claims = self._verified_claims(tokens[0])
        except jwt.PyJWTError as error:
            raise _refusal(f"The token is not valid: {str(error)[:200].rstrip('.')}.") from None
        owner = claims[self._owner_claim]
        context = {name: claims.get(name) for name in self._context_claims}
        try:
            name = str(owner) if type(owner) is int else owner
            if self._is_an_operator(claims):
                return Caller.operator(name, context=context or None)
            return Caller(name, context or None)
        except InvalidRequestError:
            raise _refusal(f"The token's claim {self._owner_claim!r} names no owner.") from None

    def _is_an_operator(self, claims: dict[str, Any]) -> bool:
        if self._operator_claim is None or self._operator_claim[0] not in claims:
            return False
        name, wanted = self._operator_claim
        values = claims[name] if isinstance(claims[name], list) else [claims[name]]
        return any((it if isinstance(it, str) else json.dumps(it)) == wanted for it in values)

    def _verified_claims(self, token: str) -> dict[str, Any]:
        key = _SigningKey(self._secret, _SECRET_ALGORITHMS)
        if self._keys:
            key = self._keys.find(jwt.get_unverified_header(token).get("kid", ""))
        return jwt.decode(
            token,
            key.key,
            algorithms=key.algorithms,
            audience=self._audience,
            issuer=self._issuer,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", self._owner_claim]},
        )


@dataclass(frozen=True)
class _SigningKey:
    key: Any
    algorithms: list[str]
    """The key decides these. A token's own header only picks among them."""


class _SigningKeys:
    """An issuer's public keys, kept through an outage of its JWKS address.

    Any thread may call `find`. One of them at a time fetches.
    """

    def __init__(self, url: str) -> None:
        self._client = jwt.PyJWKClient(url, cache_jwk_set=False, timeout=_TIMEOUT_SECONDS)
        self._fetching = threading.Lock()
        self._keys: dict[str, _SigningKey] = {}
        self._fetched_at = self._tried_at = -math.inf

    def find(self, id: str) -> _SigningKey:
        key = self._usable(id)
        is_due = key is None or time.monotonic() - self._fetched_at > _FRESH_SECONDS
        # A caller whose key is still usable does not wait for another's fetch.
        if is_due and self._fetching.acquire(blocking=key is None):
            try:
                if time.monotonic() - self._tried_at > _BETWEEN_FETCHES_SECONDS:
                    self._fetch()
                key, is_down = self._usable(id), self._fetched_at < self._tried_at
            finally:
                self._fetching.release()
            if key is None and is_down:
                # The fault is not the caller's, who should try again and not sign in again.
                raise UnavailableError("The gateway cannot fetch the keys that sign tokens.")
        if key is None:
            raise jwt.InvalidKeyError("the issuer has published no public key with its `kid`")
        return key

    def _usable(self, id: str) -> _SigningKey | None:
        is_usable = time.monotonic() - self._fetched_at < _USABLE_SECONDS
        return self._keys.get(id) if is_usable else None

    def _fetch(self) -> None:
        try:
            self._keys = _keys_in(self._client.fetch_data())
        except (jwt.PyJWTError, OSError, ValueError) as error:
            logger.warning("Cannot read the signing keys at the JWKS address: %s", error)
            self._tried_at = time.monotonic()
        else:
            self._fetched_at = self._tried_at = time.monotonic()


def _keys_in(published: dict[str, Any]) -> dict[str, _SigningKey]:
    """An empty list withdraws every key. A shared secret is left out, since anyone can read it."""
    if not isinstance(listed := published.get("keys"), list):
        raise ValueError("it has no list of keys")
    keys = {}
    for fields in listed:
        if not isinstance(fields, dict) or fields.get("use", "sig") != "sig":
            continue
        with suppress(jwt.PyJWTError):
            jwk = jwt.PyJWK(fields)
            if isinstance(jwk.key_id, str) and jwk.key_type != "oct":
                is_any_rsa = jwk.key_type == "RSA" and not fields.get("alg")
                algorithms = _RSA_ALGORITHMS if is_any_rsa else [jwk.algorithm_name]
                keys[jwk.key_id] = _SigningKey(jwk.key, algorithms)
    return keys


def _check_key_source(secret: str | None, jwks_url: str | None) -> None:
    if (secret is None) == (jwks_url is None):
        raise InvalidRequestError("JWTs need a secret or a JWKS address, and not both.")
    if secret is not None and len(secret.encode()) < _LEAST_SECRET_BYTES:
        raise InvalidRequestError(
            f"The JWT secret must be at least {_LEAST_SECRET_BYTES} bytes, or it can be guessed."
        )
    if jwks_url is not None:
        parts = urlsplit(jwks_url)
        is_local = parts.scheme == "http" and parts.hostname in _LOOPBACK
        if not (is_local or (parts.scheme == "https" and parts.hostname)):
            raise InvalidRequestError(f"The JWKS address must start with https://: {jwks_url!r}.")


def _refusal(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
