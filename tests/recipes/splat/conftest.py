import pytest

from launcher_recipes.splat import notices


@pytest.fixture(autouse=True)
def forget_notices():
    notices.tell_once.cache_clear()
    notices.warn_once.cache_clear()
