"""The options that settle what a file leaves ambiguous."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from preceptor.core.errors import InvalidInput
from preceptor.core.options import option


@dataclass(frozen=True)
class ReadOptions:
    """An option that is None is taken from the file, and the encoding is then UTF-8."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise InvalidInput(
                f"{option('delimiter')} takes one ASCII character, such as ';', or the word tab"
            )
        if self.decimal not in (None, ".", ","):
            raise InvalidInput(f"{option('decimal')} takes '.' or ','")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise InvalidInput(
                f"{option('encoding', self.encoding)} is not known; "
                "common ones are cp1252, utf-16 and mac-roman"
            ) from None

    @contextmanager
    def open(self, path: Path) -> Iterator[Iterator[str]]:
        """Give a text file's lines, without a byte-order mark."""
        with path.open(encoding=self.encoding or "utf-8") as file:
            first = file.readline().removeprefix("\N{BYTE ORDER MARK}")
            if "\0" in first:
                raise UnicodeError("UTF-16 without a byte-order mark passes for UTF-8 that is full of NULs")
            yield chain([first], file)
