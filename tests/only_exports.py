"""A plugin that keeps the tests of exports: those in serving/, and any other that writes one.

PYTHONPATH=tests pytest -p only_exports -m ""
"""

import inspect


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _tests_an_export(item)])
    items[:] = filter(_tests_an_export, items)


def _tests_an_export(item):
    return item.path.parent.name == "serving" or "sf.export(" in inspect.getsource(item.function)
