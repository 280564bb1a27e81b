"""Students' tokens, which are signed JWTs that name one student of one tutor."""

from functools import lru_cache
from typing import Any

import jwt

from preceptor.core.errors import Unauthorized
from preceptor_service import clock
from preceptor_service.web.callers import Caller


def issue_token(secret: bytes, holder: Caller) -> str:
    """Sign a token that `read_token` turns back into `holder`."""
    assert holder.expires_at is not None
    claims = {
        "key": holder.key_id,
        "tutor": holder.tutor,
        "sub": holder.student,
        "exp": holder.expires_at // clock.SECOND,
        "episode": holder.episode,
        "cohort": holder.cohort,
    }
    return jwt.encode({name: value for name, value in claims.items() if value}, secret, "HS256")


@lru_cache(10_000)
def read_token(secret: bytes, token: bytes) -> Caller:
    """Check a token's signature and return its holder. This is cached, so expiry is checked elsewhere."""
    try:
        claims: dict[str, Any] = jwt.decode(token, secret, ["HS256"], options={"verify_exp": False})
    except jwt.InvalidTokenError:
        raise Unauthorized("the key or token is not valid") from None
    scope = claims["sub"], claims.get("episode"), claims.get("cohort")
    return Caller(claims["key"], "student", claims["tutor"], claims["exp"] * clock.SECOND, *scope)
