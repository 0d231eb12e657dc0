import pytest

from unischema.storage import store


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(store, "RETRY_DELAYS", (0,) * len(store.RETRY_DELAYS))
