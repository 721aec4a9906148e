import gc


def pytest_collection_finish():
    """The modules that were imported stay to the end, so no collection of garbage need look through them again."""
    gc.freeze()
