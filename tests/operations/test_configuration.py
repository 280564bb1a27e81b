import re
import subprocess

import pytest
import yaml

from preceptor_service.settings import Settings
from tests.operations.native import MISSING, ROOT, configure

pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"needs {', '.join(MISSING)}")
PASSWORDS = {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two"}


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return yaml.safe_load(configure(tmp_path_factory.mktemp("compose"), **PASSWORDS).stdout)["services"]


@pytest.mark.parametrize("unset", PASSWORDS)
def test_there_is_no_default_password(tmp_path, unset):
    done = configure(tmp_path, **{name: value for name, value in PASSWORDS.items() if name != unset})
    assert done.returncode and "set it in .env" in done.stderr


def test_only_the_proxy_and_prometheus_are_published_and_on_loopback(services):
    published = {name: str(service["ports"]) for name, service in services.items() if "ports" in service}
    assert published.keys() == {"proxy", "prometheus"}
    assert all("127.0.0.1" in ports for ports in published.values())


def test_nothing_runs_as_root_and_all_that_lasts_has_a_health_check(services):
    stages = re.split(r"^FROM \S+ AS (\w+)$", (ROOT / "docker/Dockerfile").read_text(), flags=re.MULTILINE)
    stages = dict(zip(stages[1::2], stages[2::2], strict=True))
    for name, service in services.items():
        user = service.get("user") or re.findall(r"\nUSER (\w+)", stages[service["build"]["target"]])[-1]
        assert user not in ("root", "0")
        assert ("healthcheck" in service) == (name not in ("migrate", "trainer"))


def test_every_setting_reaches_the_service_and_is_documented(services):
    names = {f"PRECEPTOR_{name.upper()}" for name in Settings.model_fields}
    assert {name for name in services["service"]["environment"] if name.startswith("PRECEPTOR_")} == names
    page = (ROOT / "docs/operations.md").read_text()
    assert not [name for name in names if f"`{name}`" not in page]


def test_every_alert_fires_when_it_should_and_is_documented():
    cases = ROOT / "tests/operations/alerts.yml"
    for arguments in (
        ["check", "config", "--syntax-only", ROOT / "docker/prometheus.yml"],
        ["check", "rules", ROOT / "docker/alerts.yml"],
        ["test", "rules", cases],
    ):
        done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    for alert in re.findall(r"- alert: (\w+)", (ROOT / "docker/alerts.yml").read_text()):
        assert f'alertname="{alert}"' in cases.read_text()
        assert f"`{alert}`" in (ROOT / "docs/operations.md").read_text()


def test_no_file_of_the_checkout_is_mounted(services):
    """A container's user cannot read one under SELinux or a strict umask."""
    mounts = [str(mount) for service in services.values() for mount in service.get("volumes", [])]
    assert mounts and not [mount for mount in mounts if str(ROOT) in mount]
