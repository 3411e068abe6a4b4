"""Every test runs with an empty disk cache of its own run, the IR verifier on, and reproducible randomness."""

import os
import shutil
import tempfile

from hypothesis import HealthCheck, settings

from tecomp.lowering import pipeline

settings.register_profile(
    "tecomp", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("tecomp")


def pytest_configure(config):
    folder = os.environ["TECOMP_CACHE_DIR"] = tempfile.mkdtemp(prefix="tecomp-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    pipeline.VERIFY = True
