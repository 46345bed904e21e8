import pytest

from support.workloads import small_estimator


@pytest.fixture(scope="session")
def estimator(tmp_path_factory):
    return small_estimator(tmp_path_factory.mktemp("estimator"))
