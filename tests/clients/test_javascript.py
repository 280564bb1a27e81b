import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.servers import free_port


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_the_module_against_the_service(deployment, service, relay, tutor):
    setting = {
        "service": service.url,
        "relay": relay.url,
        "nowhere": f"http://127.0.0.1:{free_port()}",
        "key": deployment.admin,
        "tutor": tutor,
    }
    command = ["node", Path(__file__).with_name("javascript.test.mjs")]
    env = os.environ | {"SETTING": json.dumps(setting)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr

    # The script names each student's cohort for what their log should be.
    for cohort, rows in (logs := deployment.table(tutor).groupby("cohort")):
        columns = zip(rows["action"], rows["chosen_by"], rows["pctCorrect"], strict=True)
        assert " ".join(f"{a}/{by}/{right:g}" for a, by, right in columns) == cohort.partition(": ")[2], (
            cohort
        )
    assert len(logs) == 9
