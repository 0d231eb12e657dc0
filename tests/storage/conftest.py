import pytest

from unischema.storage import store


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(store, "RETRY_DELAYS", (0,) * len(store.RETRY_DELAYS))


@pytest.fixture(params=["moto", pytest.param("minio", marks=pytest.mark.minio)])
def server(request):
    return request.getfixturevalue(request.param)
