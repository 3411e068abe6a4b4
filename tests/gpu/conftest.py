import shutil

import pytest

import tecomp
from tests.gpu import stand_in


@pytest.fixture
def gpu():
    """The device, whose driver is the stand-in unless TECOMP_REAL_GPU=1."""
    if not stand_in.IS_REAL and not shutil.which("cc"):
        pytest.skip("the emulator needs a C compiler")
    driver = stand_in.install()
    if not tecomp.cuda().exist:
        pytest.skip("this machine has no GPU")
    yield tecomp.cuda()
    tecomp.cuda().sync()
    if driver:
        faults, driver.faults = driver.faults, []
        assert not faults and not driver.contexts and not driver.events


@pytest.fixture
def driver(gpu):
    """The stand-in, for tests that look into the driver or make it fail."""
    return stand_in.install() or pytest.skip("it needs the stand-in")
