"""Real vLLM and SGLang on the null device. Run it with `make test-engines`: each start takes a minute or two."""

from pathlib import Path

HERE = Path(__file__).resolve().parent


def pytest_ignore_collect(config):
    """Only a run that names this folder, or a file in it, starts the engines."""
    named = [(config.invocation_params.dir / argument.partition("::")[0]).resolve() for argument in config.args]
    return None if any(path.is_relative_to(HERE) for path in named) else True
