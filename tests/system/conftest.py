from tests.support.system import system  # noqa: F401
