import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    # Which torch to use is a fact about the machine, so that one stays.
    for name in list(os.environ):
        if name.startswith("KVCOMPAT_") and name != "KVCOMPAT_TORCH_FROM":
            monkeypatch.delenv(name)
