"""The table of timings covers the whole product, and says what happened."""

import sys

import pytest

from benchmarks.timings.__main__ import GROUPS, measure
from benchmarks.timings.deployment import Site
from benchmarks.timings.inputs import SIZES
from benchmarks.timings.measuring import Failed, Reading, time_program
from benchmarks.timings.rows import ITS1, Row, line
from preceptor_training.algorithms.registry import ALGORITHMS
from tests.packaging.listing import command_names

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
NAMES = [row.name.replace("`", " ").replace("?", " ") for rows in GROUPS.values() for row in rows]


def test_every_command_algorithm_and_endpoint_has_a_row(service):
    paths = service.http.get("/openapi.json").json()["paths"]
    jobs = [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]
    jobs += [f"preceptor {name}" for name in (*command_names(), *(f"train {name}" for name in ALGORITHMS))]
    assert [job for job in jobs if not any(f" {job} " in name for name in NAMES)] == []


def python(code, folder, cap=60):
    return time_program([sys.executable, "-c", code], folder, {}, cap)


def test_memory_is_the_programs_and_its_childrens(tmp_path):
    child = "import time; held = b'x' * 100_000_000; time.sleep(0.5)"
    reading = python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])", tmp_path)
    assert 100 < reading.megabytes < 160 and reading.seconds > 0.5 and not reading.capped


def test_a_failure_or_a_job_cut_short_is_never_a_time(tmp_path):
    with pytest.raises(Failed, match="ZeroDivisionError"):
        python("1 / 0", tmp_path)
    row = Row("sleep", ITS1, lambda site, cap: python("import time; time.sleep(600)", site.folder, cap))
    sites = {name: Site(None, tmp_path / name, SIZES[name], 0, False) for name in ("papers", "tenfold")}
    cells = line(row, measure(row, sites, 0.2), cpu=False).split(" | ")
    assert cells[2].startswith("over the cap of 0.2 s") and cells[3] == "not run"


def test_growth_past_the_cap_is_a_lower_bound():
    cells = {"papers": Reading(2, 1, 100, False), "tenfold": Reading(90, 80, 250, True)}
    assert line(Row("job", ITS1, None), cells, cpu=False).endswith("| over 45.0x | over 2.5x |")
