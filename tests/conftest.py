import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(items):
    """Whole workflows take longest, so they start first and the workers end together."""
    items.sort(key=lambda item: item.path.parent.name != "workflow")
    for item in items:
        if item.path.parent.name == "workflow":
            item.add_marker(pytest.mark.slow)


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` imports no other tests, so that it needs no Snakemake."""
    is_test = collection_path.name.startswith("test_") and collection_path.suffix == ".py"
    if is_test and config.option.markexpr == "gpu":
        return "mark.gpu" not in collection_path.read_text()
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def corpus():
    """Public logs and traces, which belong to their authors and are not part of this project."""
    if not os.environ.get("TREERING_CORPUS"):
        pytest.skip("TREERING_CORPUS is not set")
    return Path(os.environ["TREERING_CORPUS"]).resolve()


@pytest.fixture(scope="session")
def expected(corpus):
    """For a folder of the corpus, each file's reference values."""
    facts = json.loads((corpus / "expected.json").read_text())
    return lambda folder: {
        corpus / name: values for name, values in facts.items() if name.startswith(f"{folder}/")
    }


@pytest.fixture
def write(tmp_path):
    def write(content, name="input.log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
