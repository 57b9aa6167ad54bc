import pytest


@pytest.fixture(autouse=True)
def installed_with_fresh_dynamo():
    import torch

    import graphlabel

    if torch.__version__ < "2.10":
        pytest.skip("needs torch 2.10")
    torch.compiler.reset()
    graphlabel.install()
    yield
    graphlabel.uninstall()
