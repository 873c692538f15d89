"""An `identify` function that takes the owner from a signed JSON Web Token."""

import logging
from collections.abc import Sequence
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
_JWKS_TIMEOUT_SECONDS = 5
_CLOCK_SKEW_SECONDS = 30


class JwtVerifier:
    """Pass it as `identify`. A token must be signed, be for `audience`, and have an expiry.

    Args:
        audience: What the token's `aud` must hold.
        secret: The key of tokens signed with HMAC. Give this or `jwks_url`.
        jwks_url: Where the issuer publishes its public keys.
        issuer: What the token's `iss` must be, if anything.
        owner_claim: The claim that names the owner.
        context_claims: Claims to put in the caller's `context`. A missing one is None there.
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
        self._operator_token = operator_token
        self._keys = jwt.PyJWKClient(jwks_url, timeout=_JWKS_TIMEOUT_SECONDS) if jwks_url else None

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
            return Caller(str(owner) if type(owner) is int else owner, context or None)
        except InvalidRequestError:
            raise _refusal(f"The token's claim {self._owner_claim!r} names no owner.") from None

    def _verified_claims(self, token: str) -> dict[str, Any]:
        key = self._public_key(self._keys, token) if self._keys else self._secret
        return jwt.decode(
            token,
            key,
            # The key decides the algorithm. The token's own header has no say in that.
            algorithms=_SECRET_ALGORITHMS if isinstance(key, str) else [key.algorithm_name],
            audience=self._audience,
            issuer=self._issuer,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", self._owner_claim]},
        )

    def _public_key(self, keys: jwt.PyJWKClient, token: str) -> jwt.PyJWK:
        try:
            keys.get_signing_keys()
        except (jwt.PyJWTError, OSError, ValueError) as error:
            # The fault is not the caller's, who should try again and not sign in again.
            logger.warning("Cannot read the signing keys at the JWKS address: %s", error)
            raise UnavailableError("The gateway cannot fetch the keys that sign tokens.") from None
        key = keys.get_signing_key_from_jwt(token)
        if key.algorithm_name in _SECRET_ALGORITHMS:
            raise jwt.InvalidKeyError("its key is a shared secret, and has been published")
        return key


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
