import os
import shutil
import tempfile
from pathlib import Path

import pytest
from engines import ENGINE, USER, Apptainer, Docker


@pytest.fixture(scope="session")
def shared():
    """A folder that the ordinary user can enter, unlike pytest's own, but cannot write to if root runs the tests."""
    folder = Path(tempfile.mkdtemp(prefix="container-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def new_folder(shared):
    def make():
        folder = Path(tempfile.mkdtemp(dir=shared))
        os.chown(folder, USER.pw_uid, USER.pw_gid)
        folder.chmod(0o755)
        return folder

    return make


@pytest.fixture(scope="session")
def engine(shared):
    return Docker() if ENGINE == "docker" else Apptainer(shared)


@pytest.fixture
def apptainer(engine):
    if not isinstance(engine, Apptainer):
        pytest.skip("This is about Apptainer.")
    return engine
