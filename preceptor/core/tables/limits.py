"""How far a compressed file may expand: 512 MB, plus a multiple of its own size."""

from pathlib import Path

from preceptor.core.errors import InvalidInput

BASE_BYTES = 512_000_000
WORKBOOK_RATIO, PARQUET_RATIO = 200, 2000


def expansion_limit(path: Path, ratio: int) -> int:
    return BASE_BYTES + ratio * path.stat().st_size


def too_large(path: Path, ratio: int, advice: str) -> InvalidInput:
    return InvalidInput(
        f"{path} expands past its limit of {expansion_limit(path, ratio) / 1e6:,.0f} MB "
        f"({BASE_BYTES / 1e6:.0f} MB plus {ratio} times its size); {advice}"
    )
