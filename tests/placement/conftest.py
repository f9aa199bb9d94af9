import os

import pytest

from support.ssh import open_cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with open_cluster(tmp_path_factory.mktemp("cluster")) as network:
        yield network


@pytest.fixture
def login(cluster, monkeypatch):
    """The options that run accel on the login machine, whose ssh reaches the nodes."""
    monkeypatch.setenv("PATH", f"{cluster.folder}/bin:{os.environ['PATH']}")
    return {"through": cluster.login.enter}
