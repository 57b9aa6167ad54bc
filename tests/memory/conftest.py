from tests.labelling.fixtures import clean_slate  # noqa: F401
