"""Stops `make install` with a clear message where the pinned torch and onnxruntime have no wheels."""

import platform
import sys

SUPPORTED = (
    "Python 3.11 to 3.14, on Linux with glibc 2.28 or later (x86-64 or Arm), "
    "or on macOS 14 or later with Apple silicon"
)
OLDEST = {("Linux", "x86_64"): (2, 28), ("Linux", "aarch64"): (2, 28), ("Darwin", "arm64"): (14,)}


def is_supported(python: tuple, system: str, machine: str, release: str) -> bool:
    """`release` is the version of glibc or of macOS, and is empty with another C library."""
    oldest = OLDEST.get((system, machine))
    found = tuple(int(part) for part in release.split(".") if part.isdigit())
    return (3, 11) <= python[:2] <= (3, 14) and oldest is not None and found >= oldest


if __name__ == "__main__":
    library, library_version = platform.libc_ver()
    release = platform.mac_ver()[0] or (library_version if library == "glibc" else "")
    if not is_supported(sys.version_info[:2], platform.system(), platform.machine(), release):
        sys.exit(
            f"error: Preceptor needs {SUPPORTED}. This is Python {platform.python_version()} on "
            f"{platform.platform()}. Name another with `make PYTHON=python3.12`, or use Docker Compose."
        )
