import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";
import { CronJob } from "cron";

import { Beehive, lastTick, LockLostError } from "../dist/index.js";
import { admin, hive } from "./fixture.mjs";
import { eventually, LEASE } from "./support.mjs";

const STATES = "SELECT state FROM beehive_job_runs WHERE job = $1 ORDER BY scheduled_at, attempt";

/** @param {string} job */
const states = async (job) => (await admin.rows(STATES, job)).flat();
/** @param {number} seconds */
const ago = (seconds) => new Date(Date.now() - seconds * 1000);

test("a moment must be a valid date, and an option one that a tick has", async () => {
  for (const at of ["2026-03-13T03:30", Date.now(), new Date(NaN), undefined]) {
    // @ts-expect-error Not a Date.
    await assert.rejects(hive.once("bad", at, assert.fail), /valid Date/);
  }
  // @ts-expect-error Only a schedule has a zone.
  await assert.rejects(hive.once("bad", ago(0), { timeZone: "UTC" }, assert.fail), /no option/);
});

test("a triggered run's failure is reported after the tick has run", async () => {
  await hive.once("triggered", ago(5), () => {});
  await admin.rows("SELECT beehive_job_trigger('triggered')");
  const [at, error] = [ago(3), new Error("the triggered run's")];
  const ticking = hive.once("triggered", at, ({ scheduledAt }) => {
    if (scheduledAt > at) throw error;
  });
  await assert.rejects(ticking, (thrown) => thrown === error);
  assert.deepEqual(await states("triggered"), ["succeeded", "succeeded", "failed"]);
});

test("a host that makes only a triggered run has not run the tick", async () => {
  const at = ago(5);
  await hive.once("only", at, () => {});
  await admin.rows("SELECT beehive_job_trigger('only')");
  assert.equal(await hive.once("only", at, () => {}), false);
  assert.deepEqual(await states("only"), ["succeeded", "succeeded"]);
});

test("a cancel stops the work, and is an error", async () => {
  const ticking = hive.once("cancelled", ago(0), async ({ signal }) => {
    await Promise.all([
      once(signal, "abort"),
      admin.rows("SELECT beehive_job_cancel('cancelled')"),
    ]);
  });
  await assert.rejects(ticking, LockLostError);
  assert.deepEqual(await states("cancelled"), ["cancelled"]);
});

test("a signal ends the wait behind the client's own earlier tick", async () => {
  const stop = new AbortController();
  await hive.once("waiting", ago(5), async () => {
    const waiting = hive.once("waiting", ago(3), { signal: stop.signal }, () => assert.fail());
    const announced = "SELECT next_at IS NOT NULL FROM beehive_schedules WHERE job = 'waiting'";
    await eventually(() => admin.value(announced));
    stop.abort(new Error("enough"));
    await assert.rejects(waiting, /enough/);
  });
});

test("a server that is out of reach is tried again, for a lease", async (t) => {
  let refusals = Infinity;
  const relay = createServer((socket) => {
    if (refusals-- > 0) return void socket.destroy();
    const server = connect(Number(process.env.PGPORT), "127.0.0.1");
    socket.pipe(server).pipe(socket);
    for (const end of [socket, server]) end.on("error", () => {});
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (relay.address());
  const own = new Beehive({ host: "127.0.0.1", port });
  t.after(() => (own.close(), relay.close()));
  const ticking = own.once("outage", ago(0), { lease: 300 }, () => assert.fail());
  await assert.rejects(ticking, /Connection terminated|ECONNRESET|EPIPE/);
  refusals = 2;
  assert.equal(await own.once("outage", ago(0), { lease: LEASE }, () => {}), true);
});

test("lastTick gives the moment that a late timer was set for, in the job's zone", (t) => {
  const berlin = { timeZone: "Europe/Berlin" };
  /** @type {[string, object, string, number[]][]} */
  const cases = [
    ["* * * * * *", {}, "2026-03-13T02:30:07Z", [0, 999]],
    ["0,1,2 30 3 * * *", berlin, "2026-03-13T02:30:02Z", [0, 5000, 3_600_000]],
    ["30 3 * * mon-fri", berlin, "2026-03-13T02:30:00Z", [0, 1000, 61_000, 200_000_000]],
    ["30 3 * * *", { utcOffset: 330 }, "2026-03-12T22:00:00Z", [0, 61_000]],
    // The clocks go forward, and then back.
    ["30 2 * * *", berlin, "2026-03-29T01:00:00Z", [0, 1500]],
    ["*/15 * * * *", berlin, "2026-10-25T00:45:00Z", [0, 1500]],
    ["*/15 * * * *", berlin, "2026-10-25T01:15:00Z", [0, 1500]],
  ];
  let now = 0;
  t.mock.method(Date, "now", () => now);
  for (const [cronTime, zone, moment, delays] of cases) {
    const job = CronJob.from({ cronTime, onTick() {}, ...zone });
    now = Date.parse(moment) - 500;
    assert.deepEqual(job.nextDate().toJSDate(), new Date(moment));
    for (const delay of delays) {
      now = Date.parse(moment) + delay;
      assert.deepEqual(lastTick(job), new Date(moment), `${cronTime}, ${delay} ms late`);
    }
  }
});
