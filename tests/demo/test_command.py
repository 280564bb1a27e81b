import json
import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from preceptor.core.errors import InvalidInput
from preceptor.demo.workspace import claim


def test_it_serves_both_headline_policies_until_ctrl_c(tmp_path):
    command = [sys.executable, "-m", "preceptor", "demo", "--students", "20"]
    env = os.environ | {"PRECEPTOR_DATABASE_URL": f"sqlite:///{tmp_path / 'real.db'}", "no_proxy": "*"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, process_group=0, **pipes) as demo:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                line = demo.stdout.readline()
                assert line, printed
                printed += line
            curl = re.search(r"^curl .*", printed, re.MULTILINE)[0]
            reply = json.loads(subprocess.run(curl, shell=True, env=env, capture_output=True).stdout)
            page, status = (re.search(rf"{name} page +(\S+)", printed)[1] for name in ("Tutor", "Status"))
            with httpx.Client(trust_env=False, timeout=60) as http:
                assert http.post(f"{page}token", json={"student": "ada"}).json()["token"]
                tiles = re.findall(r"</dt><dd>([^<]*)</dd></div>\n", http.get(status).text)
        finally:
            os.killpg(demo.pid, signal.SIGINT)
        assert "Traceback" not in demo.communicate()[0] and demo.returncode == 0

    assert reply["policy"].startswith("em-edm-")
    assert [version.rpartition("-")[0] for version in tiles[::3]] == ["mtl-bim", "mtl-bim", "em-edm"]
    assert all(int(count.replace(",", "")) > 100 for count in tiles[1::3]) and tiles[2::3] == ["0.0%"] * 3
    assert [path.name for path in tmp_path.iterdir()] == ["demo"]
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)


def test_it_refuses_a_folder_of_the_user_s(tmp_path):
    (tmp_path / "demo.db").write_text("mine")
    with pytest.raises(InvalidInput, match="not the demo's"), claim(tmp_path):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_second_run_starts_afresh_and_keeps_what_was_added(tmp_path):
    with claim(tmp_path):
        for name in ("demo.db", "demo.db-wal", "notes.txt"):
            (tmp_path / name).touch()
        with pytest.raises(InvalidInput, match="is running"), claim(tmp_path):
            pass
        assert (tmp_path / "demo.db").exists()
    with claim(tmp_path):
        assert {path.name for path in tmp_path.iterdir()} == {".preceptor-demo", "notes.txt"}
