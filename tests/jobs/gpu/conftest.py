from tests.cli.gpu.conftest import altered, demo  # noqa: F401
