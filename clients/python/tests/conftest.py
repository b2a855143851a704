"""`make test SUITE=clients TEST=python` starts a server, and points the PG* variables at it."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from replicas import Replicas
from support import Admin

import beehive

if "BEEHIVE_TEST_SERVER" not in os.environ:
    pytest.exit("run these with: make test SUITE=clients TEST=python", returncode=2)


@pytest.fixture
def admin() -> Iterator[Admin]:
    admin = Admin()
    with admin.connection:
        yield admin
        assert admin.held() == [], "the test left holds behind"
        assert admin.queued() == 0, "the test left requests behind"


@pytest.fixture
def hive(admin: Admin) -> Iterator[beehive.Client]:
    with beehive.Client(application_name="hive") as hive:
        yield hive


@pytest.fixture
def replicas(admin: Admin, tmp_path: Path) -> Iterator[Replicas]:
    with closing(Replicas(tmp_path)) as replicas:
        yield replicas
    admin.rows("SELECT beehive_force_unlock(name) FROM beehive_held_locks")
