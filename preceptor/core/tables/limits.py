"""A file may expand in memory to 512 MB, plus a multiple of its own size."""

from pathlib import Path

from preceptor.core.errors import InvalidInput

BASE_BYTES = 512_000_000
TEXT_RATIO, WORKBOOK_RATIO, PARQUET_RATIO = 200, 200, 2000


def expansion_limit(path: Path, ratio: int) -> int:
    return BASE_BYTES + ratio * path.stat().st_size


def check_size(path: Path, size: float, ratio: int, advice: str) -> None:
    """Refuse a file that needs `size` bytes of memory, if that is past its limit."""
    if size > (limit := expansion_limit(path, ratio)):
        raise InvalidInput(
            f"{path} expands past its limit of {limit / 1e6:,.0f} MB "
            f"({BASE_BYTES / 1e6:.0f} MB plus {ratio} times its size); {advice}"
        )
