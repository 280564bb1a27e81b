"""The options of every command that reads a user's table, in the order that `ReadOptions` takes them."""

from typing import Annotated

import typer

Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A text file's encoding if it is not UTF-8, such as cp1252 or utf-16."),
]
Delimiter = Annotated[
    str | None, typer.Option(metavar="CHAR", help="What parts a text file's columns, such as ';' or tab.")
]
Decimal = Annotated[
    str | None,
    typer.Option(metavar="CHAR", help="The decimal mark, '.' or ',', where 1,234 could be either."),
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet to read.")]
