from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Admin, eventually

import beehive


def test_a_path_excludes_its_ancestors_until_it_is_left(hive: beehive.Client, admin: Admin) -> None:
    def take_tenant() -> int:
        with hive.lock("tenant/42", path=True) as hold:
            return hold.token

    with ThreadPoolExecutor() as pool:
        with hive.lock("tenant/42/doc", path=True), hive.lock("tenant/420", path=True, wait=0):
            with pytest.raises(beehive.NotAcquired), hive.lock("tenant", path=True, wait=0):
                pass
            waiting = pool.submit(take_tenant)
            eventually(admin.queued)
            assert not waiting.done()
        assert waiting.result() > 0


def test_a_path_cannot_be_shared(hive: beehive.Client) -> None:
    with pytest.raises(ValueError, match="shared"), hive.lock("a/b", path=True, shared=True):
        pass
