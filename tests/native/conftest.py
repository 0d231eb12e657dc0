import os
import platform

import pytest

from unischema.native import loading


@pytest.fixture(scope="session")
def kernels():
    if reason := loading.shortfall():
        expected = os.environ.get("CI") and platform.machine() == "x86_64"
        (pytest.fail if expected else pytest.skip)(f"the kernels can't be tested: {reason}")
    return loading.kernels()
