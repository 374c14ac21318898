import pytest

from tests.engine.plans.books import Books


@pytest.fixture
def books():
    return Books()
