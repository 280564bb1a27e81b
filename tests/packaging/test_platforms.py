import subprocess

import pytest

from scripts.check_platform import is_supported
from tests.support.pages import ROOT


@pytest.mark.parametrize(
    ("platform", "supported"),
    [
        (((3, 11), "Linux", "x86_64", "2.36"), True),
        (((3, 14), "Darwin", "arm64", "26.1"), True),
        (((3, 10), "Linux", "x86_64", "2.36"), False),
        (((3, 15), "Linux", "aarch64", "2.36"), False),
        (((3, 12), "Linux", "x86_64", "2.17"), False),
        (((3, 12), "Linux", "x86_64", ""), False),
        (((3, 12), "Darwin", "x86_64", "15.0"), False),
        (((3, 12), "Darwin", "arm64", "13.6"), False),
    ],
)
def test_only_platforms_with_wheels_are_supported(platform, supported):
    assert is_supported(*platform) == supported


def test_a_checkout_that_prefers_crlf_gets_scripts_that_run(tmp_path):
    git = ["git", "-c", "core.autocrlf=true", "checkout-index", f"--prefix={tmp_path}/"]
    scripts = ["docker/proxy.sh", "docker/migrate.sh", ".ci/run", "Makefile"]
    subprocess.run([*git, *scripts], cwd=ROOT, check=True)
    assert not [name for name in scripts if b"\r" in (tmp_path / name).read_bytes()]
