"""Runs a comparison's trainings in parallel, in local processes or on a Ray cluster."""

import logging
import os
import site
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from joblib import cpu_count, parallel_config

from preceptor.core.errors import InvalidInput
from preceptor.core.options import option

Backend = Literal["local", "ray"]


@contextmanager
def workers(backend: Backend, jobs: int | None) -> Iterator[None]:
    """Configure joblib to run `jobs` tasks at once, and by default one for each core."""
    if backend == "local":
        with parallel_config("loky", n_jobs=jobs or cpu_count(), inner_max_num_threads=1):
            yield
        return
    if not find_spec("ray"):
        raise InvalidInput(
            f"{option('backend', 'ray')} needs the ray extra; in Preceptor's folder, "
            "run: pip install '.[ray]'"
        )
    address = os.environ.get("RAY_ADDRESS", "local")
    local = address == "local"
    jobs = jobs and max(jobs, 2)  # joblib would keep a single job in this process
    with (
        TemporaryDirectory() as home,
        _environment({"RAY_USAGE_STATS_ENABLED": "0"} | (_private(home) if local else {})),
    ):
        import ray  # reads the environment when it is imported
        from ray.util.joblib import register_ray

        local_options: dict[str, Any] = (
            {"num_cpus": jobs or max(cpu_count(), 2), "include_dashboard": False} if local else {}
        )
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **local_options)
        try:
            register_ray()
            with parallel_config("ray", n_jobs=jobs or int(ray.cluster_resources()["CPU"])):
                yield
        finally:
            ray.shutdown()


def _private(home: str) -> dict[str, str]:
    """Return the environment for a cluster that listens on loopback alone, and calls no one."""
    # Even with statistics off, Ray asks cloud metadata services where it runs, unless it finds this file.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": home, "PYTHONUSERBASE": site.getuserbase(), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables, and afterwards undo every change, including any that Ray made."""
    saved = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)
