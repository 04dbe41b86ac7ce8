import pytest
from hypothesis import settings
from support import make_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def dataset(tmp_path):
    return make_dataset(tmp_path / "in")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"
