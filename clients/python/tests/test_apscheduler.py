from replicas import Replicas, from_manual
from support import Admin, eventually

REPORT = """
def report():
    with open("reports", "a") as file:
        print("report", file=file)
open("started", "a").write("started\\n")
"""
RUNS = "SELECT count(*) FROM beehive_job_runs WHERE state = %s"


def test_the_recipe_on_three_replicas_while_one_is_killed(replicas: Replicas, admin: Admin) -> None:
    for _ in range(3):
        replicas.start("python3", "-c", REPORT + from_manual("APScheduler", "python"))
    eventually(lambda: len(replicas.lines("started")) == 3 and admin.value(RUNS, "succeeded") >= 3)

    def pause() -> None:
        skipped = admin.value(RUNS, "skipped")
        assert admin.value("SELECT beehive_job_pause('report')")
        eventually(lambda: admin.value(RUNS, "skipped") > skipped and not admin.held())

    pause()
    replicas.of_node(admin.value("SELECT max(node) FROM beehive_job_runs")).kill()
    before = admin.value(RUNS, "succeeded")
    admin.value("SELECT beehive_job_resume('report')")
    eventually(lambda: admin.value(RUNS, "succeeded") >= before + 2)
    pause()
    assert admin.rows("SELECT job, state FROM beehive_schedules") == [("report", "paused")]
    runs = "SELECT count(DISTINCT scheduled_at) FROM beehive_job_runs WHERE state = 'succeeded'"
    assert len(replicas.lines("reports")) == admin.value(runs)
