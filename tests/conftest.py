import os

import pytest
from hypothesis import settings
from support import make_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Parallel workers get one CPU each, as more threads only make them wait. Tests of threads ask for their own."""
    if config.getoption("numprocesses", None):
        os.environ.update(LOKY_MAX_CPU_COUNT="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")


@pytest.fixture
def dataset(tmp_path):
    return make_dataset(tmp_path / "in")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module")
def few_trees():
    """For modules that run audits but do not judge the detection AUC, whose forests take most of an audit's time."""
    from sklearn.ensemble import RandomForestClassifier

    fit = RandomForestClassifier.fit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RandomForestClassifier, "fit", lambda self, *data: fit(self.set_params(n_estimators=4), *data))
        yield
