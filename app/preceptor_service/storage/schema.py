"""The tables. Only the migrations create them; a test checks that the two agree."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)

metadata = MetaData()

# Compared byte by byte: quicker than a language's rules, and in the same order on both databases.
Name = Text().with_variant(Text(collation="C"), "postgresql")

deployment = Table(
    "deployment",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("secret", LargeBinary, nullable=False),  # behind pseudonyms and tokens
    Column("revision", BigInteger, nullable=False),  # raised by each administrative change
)

tutors = Table(
    "tutors",
    metadata,
    Column("name", Name, primary_key=True),
    Column("definition", JSON, nullable=False),
    Column("first_features", Integer, nullable=False),  # how many it had when first registered
    Column("changed_at", BigInteger, nullable=False, server_default="0"),
)

policies = Table(
    "policies",
    metadata,
    Column("version", Name, primary_key=True),
    Column("algorithm", Text, nullable=False),
    Column("tutors", JSON, nullable=False),
    Column("added_at", BigInteger, nullable=False),
)

policy_files = Table(
    "policy_files",
    metadata,
    Column("version", Name, ForeignKey("policies.version"), primary_key=True),
    Column("name", Name, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

releases = Table(
    "releases",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("tutor", Name, ForeignKey("tutors.name"), nullable=False),
    Column("version", Name, ForeignKey("policies.version"), nullable=False),
    Column("promoted", Boolean, nullable=False),  # false for a rollback
    Column("at", BigInteger, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("id", Name, primary_key=True),
    Column("digest", LargeBinary, nullable=False),
    Column("role", Text, nullable=False),
    Column("tutor", Name, ForeignKey("tutors.name")),
    Column("label", Text),
    Column("created_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger),
    Column("revoked", Boolean, nullable=False, server_default=false()),  # for good, whatever a clock says
)

audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", JSON, nullable=False),
)

# The log. Its three constraints are what make a cached episode safe to trust without reading the log first.
events = Table(
    "events",
    metadata,
    # A writer whose cache is behind picks a sequence number that is taken.
    Column("tutor", Name, primary_key=True),
    Column("student", Name, primary_key=True),
    Column("episode", Name, primary_key=True),
    Column("sequence", Integer, primary_key=True),
    Column("previous", BigInteger),  # the mark of the row before
    Column("mark", BigInteger, nullable=False),
    Column("request", BigInteger),
    Column("kind", Name, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("received_at", BigInteger, nullable=False),
    Column("cohort", Text),  # from the backend, directly or bound into a token
    Column("level", Text),
    Column("problem", Text),
    Column("action", Text),
    Column("chosen_by", Text),
    Column("allowed", Text),
    Column("probability", Double),
    Column("policy", Text),
    Column("features", LargeBinary),  # little-endian doubles, in the order of the tutor's features
    Column("detail", Text, nullable=False),  # JSON
    Column("by_token", Boolean, nullable=False, server_default=false()),  # a student's browser sent it
    Column("claimed_cohort", Text),  # a cohort that only the browser named
    # A repeated request has a mark that is taken.
    UniqueConstraint("student", "mark", name="events_once"),
    # A writer whose cache is ahead, after a restore or an erasure, follows a row that is not there.
    ForeignKeyConstraint(["student", "previous"], ["events.student", "events.mark"], name="events_unbroken"),
    # `kind` leads so that a planner with no statistics yet cannot take this for an index on students.
    Index("events_recent", "kind", "tutor", "received_at"),
)

erasures = Table(
    "erasures",
    metadata,
    Column("student", Name, primary_key=True),
    Column("at", BigInteger, nullable=False),
)

consents = Table(
    "consents",
    metadata,
    Column("student", Name, primary_key=True),
    Column("given", Boolean, nullable=False),
    Column("at", BigInteger, nullable=False),
)

studies = Table(
    "studies",
    metadata,
    Column("name", Name, primary_key=True),
    Column("tutor", Name, ForeignKey("tutors.name"), nullable=False),
    Column("design", JSON, nullable=False),
    Column("opened_at", BigInteger, nullable=False),
    Column("closed_at", BigInteger),
)

assignments = Table(
    "assignments",
    metadata,
    Column("study", Name, ForeignKey("studies.name"), primary_key=True),
    Column("student", Name, primary_key=True),
    Column("condition", Text),  # null for a student with no class in a study of classes
    Column("stratum", Name, nullable=False),
    Column("slot", Integer, nullable=False),  # the place in the stratum's randomised sequence
    Column("pretest", Double),
    Column("cohort", Text),
    Column("at", BigInteger, nullable=False),
    Index("assignments_slots", "study", "stratum", "slot"),
)

retrainings = Table(
    "retrainings",
    metadata,
    Column("tutor", Name, ForeignKey("tutors.name"), primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("candidate", Name, ForeignKey("policies.version"), nullable=False),
    Column("rival", Name, ForeignKey("policies.version"), nullable=False),
    Column("promoted", Boolean, nullable=False),
    Column("evidence", JSON, nullable=False),
)

# The students whom a retraining has trained or tested on: none of them may be a test again.
spent_students = Table(
    "spent_students",
    metadata,
    Column("tutor", Name, ForeignKey("tutors.name"), primary_key=True),
    Column("student", Name, primary_key=True),
    Column("attempt", Integer, nullable=False),
)
