"""What a command loads decides how soon it answers, and whether it runs without the train extra."""

import json
import os
import subprocess
import sys

from preceptor.cli import TRAIN_EXTRA
from preceptor.core.bundle import MANIFEST_FILE, Bundle
from preceptor_training.simulation.tutors import ITS1
from tests.packaging.listing import command_names
from tests.support.policies import Remembering, bundle_of

HEAVY = {"numpy", "pandas", "pyarrow", "sqlalchemy", "fastapi", "httpx", "onnxruntime", "rich"}
TRAINING = {"train", "compare", "strategies", "demo"}
# One interpreter runs them all, and says after each which packages it holds by then.
RUNNER = """
import contextlib, io, json, sys
from preceptor.cli import cli
key = None
for line in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if line == "serve":
            import preceptor_service.server, preceptor_service.main, preceptor_service.web.shortcut
        else:
            cli(line.format(id=key).split(), standalone_mode=False)
    if line == "key list":
        key = output.getvalue().splitlines()[1].split()[0]
    print(json.dumps(sorted({name.partition(".")[0] for name in sys.modules})))
"""


def loaded_after(lines, folder):
    env = os.environ | {"PRECEPTOR_DATABASE_URL": "sqlite:///test.db", "PRECEPTOR_REDIS_URL": ""}
    command = [sys.executable, "-c", RUNNER, *lines]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return zip(lines, map(set, map(json.loads, done.stdout.splitlines())), strict=True)


def test_help_imports_nothing_heavy(tmp_path):
    for line, loaded in loaded_after(["--help", *(f"{name} --help" for name in command_names())], tmp_path):
        assert "typer" in loaded and not loaded & (HEAVY | TRAIN_EXTRA), line
        # Typer itself loads pydantic for a command's options.
        assert line != "--help" or "pydantic" not in loaded


def test_no_command_imports_torch_unless_it_trains(tmp_path):
    bundle = bundle_of(Remembering(ITS1.tutor), ITS1.tutor)
    bundle.write(tmp_path / "policy")
    manifest = bundle.manifest.model_copy(update={"seed": 1})
    Bundle(bundle.files | {MANIFEST_FILE: manifest.model_dump_json().encode()}).write(tmp_path / "other")
    version = bundle.version
    sheet = "".join(f"s{number},{'AB'[number % 2]},{number / 10}\n" for number in range(10))
    (tmp_path / "sheet.csv").write_text("student,group,posttest\n" + sheet)
    lines = [
        "simulate its1 --students 30 --chooser random --out logs",
        "import logs/trajectories.parquet --tutor logs/tutor.toml --state before --out imported",
        "predict policy logs --out predicted.csv",
        "evaluate policy logs --out evaluated",
        "analyze sheet.csv --group group --outcome posttest --out analyzed",
        "migrate",
        "tutor add logs/tutor.toml",
        "tutor list",
        "policy add policy",
        f"policy promote its1 {version}",
        f"policy get {version} --out fetched",
        "policy list",
        f"study open trial --tutor its1 --condition A={version} --condition B={version}",
        "study assign trial sheet.csv",
        "study list",
        "study close trial",
        "scores its1 sheet.csv --posttest posttest",
        "export its1 --out exported",
        "retrain its1",  # with nothing new to train on
        "policy add other --live",
        "policy rollback its1",
        "key create --role tutor",
        "key list",
        "key rotate {id} --grace-minutes 1",
        "key revoke {id}",
        "student consent s1 --given",
        "student pseudonym s1",
        "student erase s1 --yes",
        "audit",
        "carry-over test.db",
        "serve",
    ]
    assert {name for name in command_names() if not any(line.startswith(name) for line in lines)} == TRAINING
    for line, loaded in loaded_after(lines, tmp_path):
        assert "torch" not in loaded, line
    assert {"pandas", "onnxruntime", "fastapi"} <= loaded
