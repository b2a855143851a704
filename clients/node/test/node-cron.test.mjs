import assert from "node:assert/strict";
import { afterEach, test } from "node:test";
import cron from "node-cron";

import { runCoordinator } from "../dist/index.js";
import { admin, hive } from "./fixture.mjs";
import { eventually, LEASE, PATIENCE } from "./support.mjs";

const ATTEMPTS = "FROM beehive_job_runs WHERE job = $1 AND attempt IS NOT NULL";

/** @type {unknown[]} */
const logged = [];
cron.setLogger({ info() {}, warn() {}, debug() {}, error: (error) => logged.push(error) });
cron.setRunCoordinator(runCoordinator(hive, cron));
afterEach(() => void (logged.length = 0));

/** @param {string} name @param {import("node-cron").TaskFn | string} work */
const everySecond = (name, work, options = {}) =>
  cron.schedule("* * * * * *", work, { name, distributed: true, ...options });

/** Waits until the job has had attempts and they are over. @param {string} job */
async function runsOf(job) {
  const isOver = `SELECT bool_and(state <> 'running') ${ATTEMPTS}`;
  await eventually(() => admin.value(isOver, job));
  return admin.rows(`SELECT state, error ${ATTEMPTS} ORDER BY started_at`, job);
}

test("a mistake in the arguments is an error at once", () => {
  // @ts-expect-error The module is missing.
  assert.throws(() => runCoordinator(hive), /node-cron/);
  // @ts-expect-error No such option.
  assert.throws(() => runCoordinator(hive, cron, { wait: 1 }), /no option/);
});

test("a task's failure is recorded, and logged once", async () => {
  const error = new Error("disk full");
  const task = everySecond("mail:daily", () => {
    task.stop();
    throw error;
  });
  assert.deepEqual(await runsOf("mail:daily"), [["failed", "Error: disk full"]]);
  assert.deepEqual(logged, [error]);
});

test("a triggered run is made at the next tick, before that tick", async () => {
  /** @type {unknown[]} */
  const reasons = [];
  const task = everySecond("triggered", async ({ execution }) => {
    reasons.push(execution?.reason);
    if (reasons.length === 1) await admin.rows("SELECT beehive_job_trigger('triggered')");
    if (reasons.length === 3) task.stop();
  });
  await eventually(() => reasons.length === 3);
  assert.deepEqual(reasons, ["scheduled", "invoked", "scheduled"]);
  const runs = await runsOf("triggered");
  assert.equal(runs.filter(([state]) => state === "succeeded").length, 3);
});

test("a task that is stopped keeps its lock until its work has ended", async () => {
  const task = everySecond(
    "stopped",
    async () => {
      task.stop();
      const token = "SELECT token FROM beehive_held_locks WHERE name LIKE 'stopped@%'";
      await admin.waitForRenewal(await admin.value(token));
    },
    { distributedLease: LEASE },
  );
  assert.deepEqual(await runsOf("stopped"), [["succeeded", null]]);
});

test("a tick that a stop drops in its random delay is given back", async () => {
  const task = everySecond("delayed", () => assert.fail(), { maxRandomDelay: 2 ** 31 });
  await new Promise((started) => task.once("execution:started", started));
  await eventually(async () => (await admin.held()).length === 1);
  task.stop();
  assert.equal((await runsOf("delayed"))[0][0], "interrupted");
});

test("a background task whose process ends has failed", async () => {
  const file = new URL("background-task.mjs", import.meta.url).href;
  everySecond("background", file, { startTimeout: PATIENCE });
  assert.deepEqual(await runsOf("background"), [["failed", "Error: the task's process has ended"]]);
});
