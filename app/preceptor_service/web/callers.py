"""Who is calling, by key or by a student's token, and what they may do."""

from typing import NamedTuple

from preceptor.core.errors import Forbidden, Unauthorized
from preceptor_service import clock


class Caller(NamedTuple):
    """An authenticated API key, or a student's token with the id of the key that issued it."""

    key_id: str
    role: str  # a key's role, or "student" for a token
    tutor: str | None
    expires_at: int | None
    student: str | None = None  # a token's pseudonym
    episode: str | None = None  # the pseudonym of the only episode that a token is good for
    cohort: str | None = None  # the class that the backend put a token's student in

    @property
    def account(self) -> str:
        """What limits are counted by: the student for a token, and otherwise the key."""
        return self.student or self.key_id

    @property
    def actor(self) -> str:
        """The caller's name in the audit trail."""
        return f"key:{self.key_id}"

    def require(self, *roles: str) -> None:
        """Refuse a caller who is not an admin, and has none of these roles."""
        if self.role != "admin" and self.role not in roles:
            have = "a student's token" if self.student else f"a {self.role} key"
            need = " or ".join([*(role for role in roles if role != "student"), "admin"])
            raise Forbidden(f"this needs a key with the role {need}, not {have}")

    def require_tutor(self, tutor: str | None) -> None:
        """Refuse a caller who is limited to another tutor. None asks for access to every tutor."""
        if self.tutor is not None and self.tutor != tutor:
            raise Forbidden(f"this credential is limited to tutor {self.tutor}", "tutor")

    def require_scope(self, student: str, episode: str, cohort: str | None) -> None:
        """Refuse a message that names another student, episode or cohort than its token is bound to."""
        if self.student is not None and self.student != student:
            raise Forbidden("this token is for another student", "student")
        if self.episode and episode and self.episode != episode:
            raise Forbidden("this token is for another episode", "episode")
        if self.cohort and cohort and self.cohort != cohort:
            raise Forbidden("this token is for another cohort", "cohort")

    def check_current(self) -> None:
        if self.expires_at is not None and self.expires_at <= clock.now():
            raise Unauthorized("the token has expired" if self.student else "the key was revoked")
