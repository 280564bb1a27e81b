"""The canonical text of an id, which the service and its Python client must agree on."""

from decimal import Decimal


def id_text(given: object) -> str:
    """Return an id as text, so that 17, 17.0 and "17" are one id. Text is left as it is."""
    if isinstance(given, float):
        return str(int(given)) if given.is_integer() else format(Decimal(repr(given)), "f")
    return str(given)
