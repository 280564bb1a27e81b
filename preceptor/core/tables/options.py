"""What a user can say about a file that the file does not say itself."""

from dataclasses import dataclass

from preceptor.core.errors import InvalidInput


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name. None leaves the matter to the file."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise InvalidInput("--delimiter takes one ASCII character, such as ';', or the word tab")
        if self.decimal not in (None, ".", ","):
            raise InvalidInput("--decimal takes '.' or ','")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise InvalidInput(
                f"--encoding {self.encoding} is not known; common ones are cp1252, utf-16 and mac-roman"
            ) from None
