import os
import platform

import pytest

from unischema.native import loading


@pytest.fixture(scope="session")
def kernels():
    if reason := loading.why_absent():
        expected = os.environ.get("CI") and platform.machine() == "x86_64"
        (pytest.fail if expected else pytest.skip)(f"the kernels are absent: {reason}")
    return loading.kernels()
