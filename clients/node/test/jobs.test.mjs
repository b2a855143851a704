import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { admin, hive } from "./fixture.mjs";
import { LEASE, PATIENCE } from "./support.mjs";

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
