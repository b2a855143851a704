import assert from "node:assert/strict";
import { mkdtempSync, rmdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Beehive } from "../dist/index.js";
import { admin, hive } from "./fixture.mjs";
import { eventually, LEASE, PATIENCE } from "./support.mjs";

// One run is due, and no other for as long as a test takes.
const YEARLY = "@yearly";
const OPTIONS = { catchUp: 400 * 86_400_000, backoff: 50, lease: LEASE, timeZone: "Asia/Tokyo" };
const RUNS = "SELECT attempt, state, error FROM beehive_job_runs WHERE job = $1 ORDER BY attempt";

test("a failure and a loss are recorded, reported and tried again", async () => {
  const stop = new AbortController();
  /** @type {unknown[]} */
  const reported = [];
  /** @type {import("../dist/index.js").JobOptions} */
  const options = {
    ...OPTIONS,
    signal: stop.signal,
    onError: (error, run) => reported.push([/** @type {Error} */ (error).name, run.scheduledAt]),
  };
  await hive.schedule("failing", YEARLY, options, async ({ attempt, name, token, signal }) => {
    if (attempt === 1) throw new RangeError("disk\0 full");
    if (attempt === 3) return stop.abort();
    await admin.waitForRenewal(token);
    await admin.force(name);
    await sleep(PATIENCE, null, { signal });
  });
  assert.deepEqual(await admin.rows(RUNS, "failing"), [
    [1, "failed", "RangeError: disk full"],
    [2, "abandoned", null],
    [3, "succeeded", null],
  ]);
  const newYear = await admin.value("SELECT date_trunc('year', now(), 'Asia/Tokyo')");
  assert.deepEqual(reported, [
    ["RangeError", newYear],
    ["AbortError", newYear],
  ]);
});

test("a bad schedule is an error at once", async () => {
  await assert.rejects(
    hive.schedule("bad", "61 * * * *", () => {}),
    { code: "22023" },
  );
});

test("a schedule outlives whatever its work and onError throw", async (t) => {
  t.mock.method(console, "error", () => {});
  const stop = new AbortController();
  const options = { ...OPTIONS, signal: stop.signal, onError: () => assert.fail() };
  await hive.schedule("throwing", YEARLY, options, ({ attempt }) => {
    if (attempt === 1) throw Object.assign(new Error(), { toString: null });
    if (attempt === 2) AbortSignal.abort().throwIfAborted();
    stop.abort();
  });
  const states = (await admin.rows(RUNS, "throwing")).map(([, state]) => state);
  assert.deepEqual(states, ["failed", "failed", "succeeded"]);
});

test("a server that is down is reported and waited for, and a wrong role is not", async (t) => {
  const printed = t.mock.method(console, "error", () => {}).mock;
  const host = mkdtempSync(`${tmpdir()}/no-server-`);
  t.after(() => rmdirSync(host));
  const stop = new AbortController();
  const serving = new Beehive({ host }).schedule("down", YEARLY, { signal: stop.signal }, () => {});
  await Promise.race([serving, eventually(() => printed.callCount())]);
  assert.match(printed.calls[0].arguments[0], /keep trying/);
  stop.abort();
  await serving;

  const stranger = new Beehive({ user: "stranger" });
  await assert.rejects(
    stranger.schedule("down", YEARLY, () => {}),
    { code: /^28/ },
  );
});

test("a cancelled attempt keeps its hold until its work has stopped", async () => {
  const stop = new AbortController();
  let [isHeld, reason] = [false, ""];
  const options = { ...OPTIONS, lease: PATIENCE, signal: stop.signal, onError() {} };
  await hive.schedule("stuck", YEARLY, options, async ({ name, signal }) => {
    stop.abort();
    await admin.value("SELECT beehive_job_cancel('stuck', 'it hangs')");
    await eventually(() => signal.aborted);
    reason = signal.reason.message;
    // A release would go before this call.
    isHeld = (await hive.withLock("later", admin.held)).includes(name);
  });
  assert.ok(isHeld);
  assert.match(reason, /it was recalled: it hangs/);
  assert.equal((await admin.rows(RUNS, "stuck"))[0][1], "cancelled");
});

test("a recalled lock is kept until its block ends", async () => {
  /** @type {string[]} */
  let held = [];
  const block = hive.withLock("r", { lease: LEASE }, async ({ signal }) => {
    await admin.value("SELECT beehive_recall('r', reason => 'for repairs')");
    await eventually(() => signal.aborted);
    held = await hive.withLock("later", admin.held);
  });
  await assert.rejects(block, { name: "LockLostError", message: /for repairs/ });
  assert.deepEqual(held, ["later", "r"]);
});

test("work that a shutdown stops is interrupted, and not reported", async (t) => {
  const onError = t.mock.fn();
  for (const drain of [10, undefined]) {
    const [stop, job] = [new AbortController(), `drain ${drain}`];
    await hive.schedule(job, YEARLY, { ...OPTIONS, signal: stop.signal, drain, onError }, (run) => {
      stop.abort();
      return sleep(PATIENCE, null, { signal: drain ? run.signal : stop.signal });
    });
    assert.equal((await admin.rows(RUNS, job))[0][1], "interrupted");
  }
  assert.equal(onError.mock.callCount(), 0);
});
