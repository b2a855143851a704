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
