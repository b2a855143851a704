import select
import socket
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from support import LEASE, Admin, eventually

import beehive


@pytest.fixture
def unused() -> Iterator[socket.socket]:
    """A port that refuses connections, or after `listen` accepts them and stays silent."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.mark.parametrize("setting", ["", "connect_timeout=2"])
def test_a_silent_first_host_of_a_service_file_is_passed_over(
    admin: Admin,
    unused: socket.socket,
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    setting: str,
) -> None:
    unused.listen()
    server, services = admin.connection.info, tmp_path / "services"
    hosts = f"host=127.0.0.1,{server.host}\nport={unused.getsockname()[1]},{server.port}"
    services.write_text(f"[app]\n{hosts}\n{setting}\n")
    monkeypatch.setenv("PGSERVICEFILE", str(services))
    with beehive.Client("service=app") as hive, hive.lock("second", lease=LEASE, wait=0):
        assert admin.held() == ["second"]


def test_a_hold_moves_to_the_second_host_when_the_first_goes_silent(
    admin: Admin, unused: socket.socket
) -> None:
    server, silent = admin.connection.info, threading.Event()

    def relay() -> list[socket.socket]:
        near, far = unused.accept()[0], socket.create_connection((server.host, server.port))
        while not silent.is_set():
            for source in select.select([near, far], [], [], 0.01)[0]:
                (far if source is near else near).sendall(source.recv(65536))
        return [near, far]

    unused.listen()
    ports = f"{unused.getsockname()[1]},{server.port}"
    hive = beehive.Client(host=f"127.0.0.1,{server.host}", port=ports)
    with hive, ThreadPoolExecutor() as pool:
        relaying = pool.submit(relay)
        with hive.lock("moved", lease=LEASE) as hold:
            silent.set()
            ends = relaying.result()
            admin.wait_for_renewal(hold.token)
            admin.wait_for_renewal(hold.token)
    for end in ends:
        end.close()


def test_an_old_extension_is_named_before_any_lock_is_taken(
    hive: beehive.Client, admin: Admin
) -> None:
    admin.connection.execute("ALTER PROCEDURE beehive_attend RENAME TO hidden")
    try:
        with pytest.raises(beehive.Error, match="ALTER EXTENSION beehive UPDATE"):
            hive.acquire("x")
    finally:
        admin.connection.execute("ALTER PROCEDURE hidden RENAME TO beehive_attend")


def test_sqlalchemys_url_is_understood(admin: Admin) -> None:
    with beehive.Client("postgresql+psycopg://") as hive, hive.lock("url"):
        assert admin.held() == ["url"]


@pytest.mark.parametrize(
    ("conninfo", "dbname"),
    [
        ("mysql://app:secret@{server}/db", None),
        ("postgresql+psycopg://app:secret@{server}/db", None),
        ("postgresql://app:secret%zz@{server}/db", None),
        ("postgresql://app:a@secret@{server}/db", None),
        ("postgresql://app:secret/a@{server}/db", None),
        ("password=a secret", None),
        ("", "postgresql://app:secret@{server}/db"),
    ],
)
def test_no_error_has_the_password(
    unused: socket.socket, conninfo: str, dbname: str | None
) -> None:
    server = f"127.0.0.1:{unused.getsockname()[1]}"
    with pytest.raises((psycopg.Error, beehive.Error)) as raised:
        dbname = dbname and dbname.format(server=server)
        hive = beehive.Client(conninfo.format(server=server), dbname=dbname, hostaddr="127.0.0.1")
        hive.lock("x").__enter__()
    assert "secret" not in "".join(traceback.format_exception(raised.value))


def test_a_url_is_refused_if_a_part_of_its_password_would_be_the_host() -> None:
    with pytest.raises(psycopg.ProgrammingError, match="percent-encoded"):
        beehive.Client("postgresql://app:a@secret/b@127.0.0.1/db")


def test_a_schedule_waits_for_a_server_that_is_down_but_not_for_a_wrong_role(
    unused: socket.socket, caplog: pytest.LogCaptureFixture
) -> None:
    stop, down = threading.Event(), beehive.Client(host="127.0.0.1", port=unused.getsockname()[1])
    with down, ThreadPoolExecutor() as pool:
        serving = pool.submit(down.schedule, "job", "@yearly", print, stop=stop)
        eventually(lambda: serving.done() or "tried again" in caplog.text)
        stop.set()
        serving.result()
    with beehive.Client(user="nobody") as hive, pytest.raises(psycopg.OperationalError):
        hive.schedule("job", "@yearly", print)
