"""Real beat processes and workers, with a Redis server as the broker."""

import json
import os
import socket
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from replicas import Replicas, from_manual
from support import Admin, eventually

APP = """
import os, pathlib, signal, time
from celery import signals
from celery.beat import BeatLazyFunc
from celery.schedules import crontab, solar

app.conf.update(broker_url=os.environ["BROKER"], beehive_lease=4, timezone="Asia/Tokyo")
app.conf.result_expires = None

def note(name, *words):
    with open(name, "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")

def die_if_told():
    try:
        os.remove("die")
    except FileNotFoundError:
        return
    os.kill(os.getpid(), signal.SIGKILL)

@app.task(bind=True, name="tick")
def tick(self, *_):
    note("ticks", self.request.beehive_run)

def entries(**schedules):
    args = [BeatLazyFunc(die_if_told)]
    app.conf.beat_schedule = {
        name: {"task": "tick", "schedule": it, "args": args} for name, it in schedules.items()
    }

def synchronize(customer):
    note("syncs", "begin", customer)
    while not os.path.exists("go"):
        time.sleep(0.01)
    note("syncs", "end", customer)

signals.task_retry.connect(lambda request, **_: note("retries", *request.args), weak=False)
signals.beat_init.connect(lambda **_: note("beats", os.getpid()), weak=False)
"""
STATES = "SELECT state FROM beehive_job_runs WHERE name = %s ORDER BY attempt"


class Shop:
    def __init__(self, replicas: Replicas) -> None:
        self.replicas = replicas
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            self.port = str(unused.getsockname()[1])
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start_broker()

    def start_broker(self) -> None:
        options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--logfile", "log"]
        self.broker = self.replicas.start("redis-server", *options)
        eventually(lambda: any("Ready to accept" in it for it in self.replicas.lines("log")))
        (self.replicas.directory / "log").unlink()

    def deploy(self, code: str) -> None:
        source = from_manual("Celery", "python") + APP + code
        (self.replicas.directory / "shop.py").write_text(source)

    def beat(self, **variables: str) -> subprocess.Popen[bytes]:
        return self.replicas.start(
            *from_manual("Celery", "sh").split(), BROKER=self.url, **variables
        )

    def worker(self, *options: str) -> subprocess.Popen[bytes]:
        words = "celery --app shop worker --without-mingle --without-gossip"
        return self.replicas.start(*words.split(), *options, BROKER=self.url)

    def queued(self) -> list[str]:
        """The runs whose tasks are in the broker."""
        command = ["redis-cli", "-h", "127.0.0.1", "-p", self.port, "lrange", "celery", "0", "-1"]
        lines = subprocess.check_output(command, text=True).strip().splitlines()
        return sorted(json.loads(line)["headers"]["beehive_run"] for line in lines)


@pytest.fixture
def shop(replicas: Replicas) -> Shop:
    return Shop(replicas)


def count(admin: Admin, job: str, state: str) -> int:
    runs = "SELECT count(DISTINCT scheduled_at) FROM beehive_job_runs WHERE job = %s AND state = %s"
    return int(admin.value(runs, job, state))


def sent(admin: Admin, *jobs: str) -> list[str]:
    runs = "SELECT name FROM beehive_job_runs WHERE job = ANY (%s) AND state = 'succeeded'"
    return sorted(name for (name,) in admin.rows(runs, list(jobs)))


def test_three_replicas_send_each_tick_once_though_one_dies_before_its_send(
    shop: Shop, replicas: Replicas, admin: Admin
) -> None:
    shop.deploy("entries(often=2, yearly=crontab(0, 0, '*', 1, 7), dawn=solar('sunrise', 35, 139))")
    shop.worker("--pool", "solo")
    beats = [shop.beat() for _ in range(3)]
    eventually(lambda: len(replicas.lines("beats")) == 3 and count(admin, "often", "succeeded"))
    (replicas.directory / "die").touch()
    # Not by the state `abandoned`, which is `running` again until the next claim has committed.
    retried = "SELECT name FROM beehive_job_runs WHERE attempt = 2"
    eventually(lambda: admin.rows(retried))
    lost = admin.value(retried)
    eventually(lambda: admin.rows(STATES, lost) == [("abandoned",), ("succeeded",)])

    assert admin.value("SELECT beehive_job_pause('often')")
    triggered = admin.value("SELECT beehive_job_trigger('yearly')")
    eventually(lambda: count(admin, "often", "skipped") and sent(admin, "yearly"))
    eventually(lambda: not admin.held())
    for beat in beats:
        beat.terminate()
    assert sorted(beat.wait() for beat in beats) == [-9, 0, 0]

    assert sent(admin, "yearly") == [triggered]
    expected = sent(admin, "often", "yearly", "dawn")
    eventually(lambda: len(replicas.lines("ticks")) >= len(expected) and not shop.queued())
    assert sorted(replicas.lines("ticks")) == expected
    ticks = [datetime.fromisoformat(it.split("@")[1]) for it in sent(admin, "often")]
    ticks = [it for it in ticks if it >= datetime.fromisoformat(lost.split("@")[1])]
    assert {later - tick for tick, later in pairwise(ticks)} == {timedelta(seconds=2)}
    shown = admin.rows("SELECT job, state, schedule FROM beehive_schedules ORDER BY 1")
    assert shown == [("dawn", "idle", None), ("often", "paused", None), ("yearly", "idle", None)]


def test_after_an_outage_only_the_latest_tick_is_owed_and_none_by_a_new_entry(
    shop: Shop, admin: Admin
) -> None:
    # As a deployment that stopped three days ago has left them.
    stopped = "SELECT beehive_job_finish(name) FROM beehive_job_claim(%s, NULL, at => %s)"
    now = datetime.now(UTC)
    for job in ("eu:daily", "eu:sunset", "eu:interval", "eu:stale"):
        assert admin.value(stopped, job, now - timedelta(days=3))
    role = f"beat_{os.getpid()}"
    admin.connection.execute(f"CREATE ROLE {role} LOGIN; SELECT beehive_grant('{role}')")
    # Tokyo's hours that were 6 and 12 hours ago.
    shop.deploy(f"""
app.conf.update(beehive_url="user={role}", beehive_prefix="eu:", beat_cron_starting_deadline=30000)
entries(daily=crontab(0, {(now.hour + 3) % 24}), stale=crontab(0, {(now.hour - 3) % 24}),
        new=crontab(0, {(now.hour + 3) % 24}), sunset=solar('sunset', 35, 139), interval=86400, last=1)
""")
    for _ in range(2):
        shop.beat(PGUSER="nobody")
    nodes = "SELECT count(DISTINCT node) FROM beehive_job_runs WHERE job = 'eu:last'"
    eventually(lambda: admin.value(nodes) == 2 or count(admin, "eu:last", "succeeded") >= 4)

    def owed() -> list[str]:
        return [it for it in shop.queued() if not it.startswith("eu:last")]

    eventually(lambda: len(owed()) >= 3)
    daily, interval, sunset = owed()
    assert daily == f"eu:daily@{now - timedelta(hours=6):%FT%H}:00:00Z"
    assert interval == f"eu:interval@{now:%F}T00:00:00Z"
    assert now - datetime.fromisoformat(sunset.removeprefix("eu:sunset@")) < timedelta(hours=25)
    assert admin.rows("SELECT FROM beehive_job_runs WHERE job = 'eu:new'") == []
    assert admin.value("SELECT state FROM beehive_schedules WHERE job = 'eu:new'") == "idle"


def test_a_failed_send_is_retried_and_old_ones_do_not_pile_up(shop: Shop, admin: Admin) -> None:
    shop.deploy("""
app.conf.update(task_publish_retry=False, broker_transport_options={"max_retries": 0})
entries(fast=1, rare=10**9)
""")
    shop.beat()
    eventually(lambda: count(admin, "fast", "succeeded"))
    shop.broker.kill()
    shop.broker.wait()
    triggered = admin.value("SELECT beehive_job_trigger('rare')")
    eventually(lambda: count(admin, "fast", "failed") >= 7 and count(admin, "rare", "failed"))
    back = f"fast@{datetime.now(UTC):%FT%TZ}"
    shop.start_broker()
    eventually(lambda: triggered in shop.queued() and max(sent(admin, "fast")) > back)
    assert len([it for it in shop.queued() if it <= back]) <= 3


def test_the_recipe_keeps_one_customers_tasks_apart(shop: Shop, replicas: Replicas) -> None:
    shop.deploy("")
    worker = shop.worker("--concurrency", "3")
    try:
        send = "import shop; [shop.sync.delay(it) for it in (1, 1, 2)]"
        assert replicas.start("python3", "-c", send, BROKER=shop.url).wait() == 0
        eventually(lambda: replicas.lines("retries") and len(replicas.lines("syncs")) >= 2)
        assert sorted(replicas.lines("syncs")) == ["begin 1", "begin 2"]
    finally:
        (replicas.directory / "go").touch()
    eventually(lambda: len(replicas.lines("syncs")) == 6)
    assert [it for it in replicas.lines("syncs") if "1" in it] == ["begin 1", "end 1"] * 2
    worker.terminate()
    worker.wait()
