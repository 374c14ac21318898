import pytest

from tests.library.books import Books


@pytest.fixture
def books():
    return Books()
