import json
import os
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from unischema.cli.main import main

# No cloud client may look for credentials beyond this machine.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    GLOO_SOCKET_IFNAME="lo",
    SPARK_LOCAL_IP="127.0.0.1",
    TF_CPP_MIN_LOG_LEVEL="2",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.services.fixtures"]

REPOSITORY = Path(__file__).resolve().parent.parent


def pytest_make_parametrize_id(val, argname):
    """Bytes can hold the time, as gzip's do, and the workers must all find the same test names."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def quick_retries(request, monkeypatch):
    """A failing request is tried four times without a pause, unless the test asks for `real_retries`."""
    if "real_retries" not in request.fixturenames:
        monkeypatch.setattr("unischema.storage.retries.pauses", lambda: iter((0, 0, 0)))


@pytest.fixture
def real_retries():
    pass


@pytest.fixture(scope="session")
def shared_data():
    """Third-party sample data, which lies beside the checkout when it is there at all."""
    folder = REPOSITORY.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the third-party sample data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def spark():
    from unischema.engines.spark_session import start_session

    os.environ["PYSPARK_SUBMIT_ARGS"] = "--master local[2] --conf spark.sql.shuffle.partitions=2 pyspark-shell"
    os.environ["SPARK_CONF_DIR"] = str(REPOSITORY / "conf")
    try:
        session, _ = start_session()
    finally:
        del os.environ["PYSPARK_SUBMIT_ARGS"], os.environ["SPARK_CONF_DIR"]
    yield session
    session.stop()


def pytest_collection_modifyitems(items):
    # pyspark 3.5 leaves the socket of each collect() unclosed, and any later test may be the one to collect it.
    if metadata.version("pyspark").startswith("3."):
        for item in items:
            item.add_marker(pytest.mark.filterwarnings("ignore:unclosed <socket.socket:ResourceWarning"))


@pytest.fixture
def run(capsys):
    """Runs a command, and gives what it printed: parsed after --json, and the error if it is to fail."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        code = main([str(each) for each in arguments])
        printed = capsys.readouterr()
        assert bool(code) == fails, printed.err
        return printed.err if fails else json.loads(printed.out) if "--json" in arguments else printed.out

    return run
