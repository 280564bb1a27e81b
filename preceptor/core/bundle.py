"""A bundle is a saved policy: a JSON manifest, and an ONNX graph for each tutor that it serves."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, field_validator

from preceptor.core.drift import Profile
from preceptor.core.errors import InvalidInput, some
from preceptor.core.outputs import staged_folder
from preceptor.core.tutor import Tutor

FORMAT = 2
MANIFEST_FILE = "manifest.json"
BUNDLE_FILES = (MANIFEST_FILE, "*.onnx")
LARGEST_BUNDLE = 200_000_000  # bytes


class TutorEntry(BaseModel):
    definition: Tutor
    graph_sha256: str
    episodes: list[str] = Field([], description="Content hashes of the episodes that training saw")
    students: list[str] = Field([], description="Salted hashes of those episodes' ids; format 1 has none")
    profile: Profile | None = Field(None, description="The distribution of the features in training")


class Manifest(BaseModel):
    format: int = FORMAT
    algorithm: str = Field(pattern=r"^[a-z0-9-]{1,32}$")
    settings: dict[str, Any]
    seed: int
    tutors: list[TutorEntry] = Field(min_length=1)
    results: dict[str, Any] = Field({}, description="What training measured")

    @field_validator("format")
    @classmethod
    def _is_known(cls, number: int) -> int:
        if not 1 <= number <= FORMAT:
            raise ValueError(f"this release reads formats up to {FORMAT}, not {number}")
        return number


@dataclass(frozen=True)
class Bundle:
    """The bundle's files by name, checked against the manifest."""

    files: dict[str, bytes]
    source: str = "the bundle"

    def __post_init__(self) -> None:
        for entry in self.manifest.tutors:
            name = graph_file(entry.definition.name)
            if name not in self.files:
                raise InvalidInput(f"{self.source} is damaged: {name} is missing")
            if sha256(self.files[name]).hexdigest() != entry.graph_sha256:
                raise InvalidInput(f"{self.source} is damaged: {name} does not match its checksum")

    @cached_property
    def manifest(self) -> Manifest:
        if MANIFEST_FILE not in self.files:
            raise InvalidInput(f"{self.source} is not a bundle: it has no {MANIFEST_FILE}")
        try:
            return Manifest.model_validate_json(self.files[MANIFEST_FILE])
        except ValidationError as error:
            raise InvalidInput.from_validation(
                error, f"{self.source} has a damaged {MANIFEST_FILE}"
            ) from None

    @cached_property
    def version(self) -> str:
        """The algorithm and a hash of the content, so that a version always means the same policy."""
        return f"{self.manifest.algorithm}-{sha256(self.files[MANIFEST_FILE]).hexdigest()[:12]}"

    @property
    def tutors(self) -> list[Tutor]:
        return [entry.definition for entry in self.manifest.tutors]

    def entry(self, tutor: str) -> TutorEntry:
        for entry in self.manifest.tutors:
            if entry.definition.name == tutor:
                return entry
        served = some([tutor.name for tutor in self.tutors])
        raise InvalidInput(f"{self.source} has no policy for tutor {tutor}; it serves {served}")

    def inputs(self, tutor: str) -> tuple[str, ...]:
        """Return the input columns of the tutor's graph. In format 1 they do not include the pretest."""
        definition = self.entry(tutor).definition
        return definition.features if self.manifest.format == 1 else definition.inputs

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not folder.is_dir():
            raise InvalidInput(f"{folder} is not a bundle: there is no such folder")
        paths = [path for pattern in BUNDLE_FILES for path in folder.glob(pattern)]
        if not all(path.is_file() for path in paths):
            raise InvalidInput(f"bundle {folder} is damaged: its graphs and manifest must be plain files")
        if sum(path.stat().st_size for path in paths) > LARGEST_BUNDLE:
            raise InvalidInput(f"bundle {folder} is over the limit of {LARGEST_BUNDLE:,} bytes")
        return cls({path.name: path.read_bytes() for path in paths}, f"bundle {folder}")

    def write(self, folder: Path) -> None:
        with staged_folder(folder, BUNDLE_FILES) as staging:
            for name, content in self.files.items():
                (staging / name).write_bytes(content)


def graph_file(tutor: str) -> str:
    return f"{tutor}.onnx"
