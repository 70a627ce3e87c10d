from support.declared import parameters_of


def pytest_collection_modifyitems(items):
    """Metal has no f64. That it says so is tested with the backend."""
    lacking = {"backend": "metal", "dtype": "f64"}.items()
    items[:] = [item for item in items if not lacking <= parameters_of(item).items()]
