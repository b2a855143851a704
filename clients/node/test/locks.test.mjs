import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect, promisify } from "node:util";
import pg from "pg";

import { Beehive, LockLostError, NotAcquiredError } from "../dist/index.js";
import { admin, hive } from "./fixture.mjs";
import { connect, eventually, LEASE, PATIENCE } from "./support.mjs";

const HOUR = 3_600_000;
const CONNECTIONS = `SELECT count(*)::int FROM pg_stat_activity
  WHERE application_name = $1 AND datname = current_database()`;

/** @param {string} application */
const connections = (application) => admin.value(CONNECTIONS, application);

test("callers take turns, and each gets its work's result", async () => {
  let inside = 0;
  const turn = () =>
    hive.withLock("turns", async ({ token }) => {
      assert.equal(++inside, 1);
      await sleep(2);
      inside--;
      return token;
    });
  assert.equal(new Set(await Promise.all(Array.from({ length: 30 }, turn))).size, 30);
});

test("the work's error passes through", async () => {
  const error = new Error("the work's own");
  const work = () => Promise.reject(error);
  await assert.rejects(hive.withLock("failing", work), (thrown) => thrown === error);
});

test("a loss aborts what was given the signal, and is reported as a loss", async () => {
  const holding = hive.withLock("forced", { lease: LEASE }, async ({ signal }) => {
    await admin.force("forced");
    await sleep(PATIENCE, null, { signal });
  });
  const lost = await holding.catch((error) => error);
  assert.ok(lost instanceof LockLostError);
  assert.equal(/** @type {Error} */ (lost.cause).name, "AbortError");
});

test("an event loop that was blocked past the deadline knows at once", async () => {
  /** @type {boolean[]} */
  let known = [];
  const holding = hive.withLock("blocked", { lease: 1000 }, ({ isHeld, signal }) => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 800);
    known = [isHeld(), signal.aborted];
  });
  await assert.rejects(holding, { name: "LockLostError", message: /no renewal/ });
  assert.deepEqual(known, [false, true]);
});

test("a hold is lost on waking, although the monotonic clock stood still", async (t) => {
  const holding = hive.withLock("suspended", { lease: HOUR }, async ({ signal }) => {
    const wall = Date.now;
    t.mock.method(Date, "now", () => wall() + HOUR);
    await sleep(PATIENCE, null, { signal });
  });
  await assert.rejects(holding, { name: "LockLostError", message: /no renewal/ });
});

test("a release that waits for an open transaction does not cost the other holds", async (t) => {
  const other = await connect();
  t.after(() => other.end());
  await hive.withLock("spared", { lease: LEASE }, async ({ token }) => {
    const stuck = await hive.acquire("stuck", { lease: HOUR });
    await other.query("BEGIN; SELECT beehive_force_unlock('stuck')");
    const releasing = stuck.release().catch(() => {});
    await admin.waitForRenewal(token);
    await admin.waitForRenewal(token);
    await other.query("COMMIT");
    await releasing;
  });
});

test("an acquired hold lasts until it is released, and its release reports a loss", async () => {
  const { token, isHeld, release } = await hive.acquire("kept", { lease: LEASE });
  await admin.waitForRenewal(token);
  await assert.rejects(hive.acquire("kept", { wait: 0 }), NotAcquiredError);
  await Promise.all([release(), release()]);
  assert.equal(isHeld(), false);

  const forced = await hive.acquire("kept");
  await admin.force("kept");
  await assert.rejects(forced.release(), LockLostError);
});

test("a lost hold that is never released leaves no notice on the server", async () => {
  const { release } = await hive.acquire("forgotten", { lease: LEASE });
  const node = await admin.value("SELECT node FROM beehive_held_locks");
  await admin.force("forgotten");
  const lost = () => admin.value("SELECT beehive_heartbeat($1)", node);
  assert.deepEqual(await lost(), ["forgotten"]);
  await eventually(async () => (await lost()).length === 0);
  await assert.rejects(release(), LockLostError);
});

test("a block that would wait for its own lock for ever gets an error", async () => {
  /** @param {import("../dist/index.js").LockOptions} options @param {() => unknown} work */
  const take = (options, work = () => {}) => hive.withLock("own", options, work);
  await take({}, async () => {
    await assert.rejects(take({}), /wait for itself/);
    await assert.rejects(hive.acquire("own", { shared: true }), /wait for itself/);
    await assert.rejects(take({ wait: 50 }), NotAcquiredError);
  });
  await take({ shared: true }, () => take({ shared: true }));
  const permit = { permits: 2 };
  await take(permit, () => take(permit, () => assert.rejects(take(permit), /wait for itself/)));
});

test("waits for several locks share a call, and leave one connection", async () => {
  const own = new Beehive({ application_name: "waits" });
  const rivals = [await hive.acquire("first"), await hive.acquire("second")];
  const first = own.acquire("first", { lease: HOUR });
  await eventually(admin.queued);
  const second = own.acquire("second", { lease: LEASE });
  await eventually(async () => (await admin.queued()) === 2);
  await eventually(async () => (await connections("waits")) === 1);
  await rivals[1].release();
  await (await second).release();
  own.close();
  await assert.rejects(first, /closed/);
  await eventually(async () => (await connections("waits")) === 0);
  await rivals[0].release();
});

test("a waiter asks again for a request that has gone, under a statement timeout too", async () => {
  const own = new Beehive({ statement_timeout: 1000 });
  const rival = await hive.acquire("asked");
  const waiting = own.acquire("asked", { lease: HOUR });
  await eventually(admin.queued);
  await admin.rows("SELECT beehive_release(name, node, thread => thread) FROM beehive_requests");
  await eventually(admin.queued);
  await rival.release();
  await (await waiting).release();
});

test("a signal ends a wait with its reason, and starts no work after it has fired", async () => {
  const stop = new AbortController();
  const wait = () => hive.withLock("awaited", { signal: stop.signal }, () => assert.fail());
  const rival = await hive.acquire("awaited");
  const waiting = wait();
  await eventually(admin.queued);
  stop.abort(new Error("enough"));
  await assert.rejects(waiting, /enough/);
  await rival.release();
  await assert.rejects(wait(), /enough/);
});

test("a signal that fires while the grant is on its way releases it", async () => {
  const stop = new AbortController();
  const waiting = hive.withLock("racing", { signal: stop.signal }, () => assert.fail());
  stop.abort();
  await assert.rejects(waiting, { name: "AbortError" });
  assert.equal(await admin.value("SELECT state FROM beehive_status('racing')"), "free");
});

test("text and options reach the server whole, whatever parsers pg has", async (t) => {
  const { BOOL } = pg.types.builtins;
  const parser = pg.types.getTypeParser(BOOL);
  t.after(() => pg.types.setTypeParser(BOOL, parser));
  const name = `ö'"{a,b}\\ $1 🐝`;
  const options = { lease: LEASE, permits: 3, description: name, metadata: [name] };
  await hive.withLock(name, options, async ({ token }) => {
    const shown =
      "SELECT name, lease::text, permits, description, metadata FROM beehive_held_locks";
    assert.deepEqual(await admin.rows(shown), [[name, "00:00:06", 3, name, [name]]]);
    await admin.waitForRenewal(token);
    pg.types.setTypeParser(BOOL, () => "neither");
  });
});

test("a bad argument is named", async () => {
  /** @type {[any, any, RegExp | object][]} */
  const cases = [
    ["x", { lease: 30 }, /milliseconds/],
    ["x", { wait: "5s" }, /wait must be a number/],
    ["x", { timeout: 5 }, /no option "timeout"/],
    [undefined, {}, /must be a string/],
    ["", {}, { code: "22023" }],
    ["cut\0here", {}, { code: "22021" }],
  ];
  for (const [name, options, expected] of cases) {
    await assert.rejects(
      hive.withLock(name, options, () => {}),
      expected,
    );
  }
  await assert.rejects(
    hive.withLock("x", async function* () {}),
    /generator/,
  );
});

test("settings that pg would pass over or misread are refused, with no password shown", () => {
  const url = "postgresql://app:secret@localhost/db";
  /** @type {any[]} */
  const cases = [
    new pg.Pool(),
    { pool: new pg.Pool() },
    new URL(url),
    { url },
    { database: url },
    { connectionString: url, database: "other" },
    `${url}?dbname=other`,
    `jdbc:${url}`,
    "host=localhost password=secret",
    "postgresql://app:1/secret@localhost/db",
  ];
  for (const settings of cases) {
    assert.throws(
      () => new Beehive(settings),
      (error) => error instanceof TypeError && !inspect(error).includes("secret"),
    );
  }
});

test("a pool's settings, and a URL that names a driver, lead to their database", async () => {
  const { host, port, user, database } = new pg.Client();
  const url = `postgresql+psycopg://${user}@${encodeURIComponent(host)}:${port}/${database}`;
  for (const settings of [url, new pg.Pool({ connectionString: url }).options]) {
    assert.deepEqual(await new Beehive(settings).withLock("found", admin.held), ["found"]);
  }
});

test("a first connection that fails is an error and not a wait", async () => {
  const waiting = new Beehive({ database: "missing" }).withLock("x", { wait: PATIENCE }, () => {});
  await assert.rejects(waiting, { code: "3D000" });
});

test("a guard commits only while the hold lasts, and only in a transaction", async (t) => {
  const client = await connect();
  t.after(() => client.end());
  await client.query("CREATE TEMPORARY TABLE ledger ()");
  const begin = () => client.query("BEGIN; INSERT INTO ledger DEFAULT VALUES");
  let finished = false;
  const holding = hive.withLock("guarded", { lease: HOUR }, async ({ guard, signal }) => {
    await assert.rejects(guard(client), /send BEGIN first/);
    await assert.rejects(guard(/** @type {any} */ (new pg.Pool())), /not its pool/);
    await begin();
    await guard(client);
    await client.query("COMMIT");

    await begin();
    await guard(client);
    await admin.force("guarded");
    await assert.rejects(client.query("COMMIT"), { code: "55000" });

    await begin();
    await assert.rejects(guard(client), LockLostError);
    await client.query("COMMIT");
    finished = signal.aborted;
  });
  await assert.rejects(holding, LockLostError);
  assert.ok(finished);
  assert.equal((await client.query("SELECT FROM ledger")).rowCount, 1);
});

test("a thousand holds share a connection, which closing ends", async () => {
  const own = new Beehive({ application_name: "many" });
  /** @param {number} count */
  const settlesAt = (count) => eventually(async () => (await connections("many")) === count);
  /** @param {number} left @returns {Promise<void>} */
  const take = (left) =>
    own.withLock(`many ${left}`, { lease: LEASE * 2 }, ({ token }) =>
      left > 1 ? take(left - 1) : admin.waitForRenewal(token).then(() => settlesAt(1)),
    );
  await take(1000);
  own.close();
  await settlesAt(0);
  await assert.rejects(take(1), /closed/);
});

test("a hold keeps the process alive, and an idle client does not", async () => {
  const program = `
    import { Beehive } from "${new URL("../dist/index.js", import.meta.url)}";
    const hive = new Beehive();
    const lost = ({ signal }) => new Promise((end) => signal.addEventListener("abort", end));
    await hive.withLock("alive", { lease: ${LEASE} }, lost).catch(({ name }) => console.log(name));
    await hive.withLock("alive", { lease: 3600000 }, () => {});`;
  const options = { timeout: PATIENCE };
  const running = promisify(execFile)("node", ["--input-type=module", "-e", program], options);
  await eventually(async () => (await admin.held()).length);
  await admin.force("alive");
  assert.equal((await running).stdout, "LockLostError\n");
});

test("a leader's work is stopped by a loss and by resigning, before the release", async () => {
  const stop = new AbortController();
  /** @type {string[]} */
  const calls = [];
  await hive.elect("leader", {
    lease: LEASE,
    signal: stop.signal,
    async onElected({ signal }) {
      if (calls.push("elected") === 1) await admin.force("leader");
      else stop.abort();
      await sleep(PATIENCE, null, { signal });
      calls.push("not stopped");
    },
    onDeposed: async () => calls.push(`deposed, holding [${await admin.held()}]`),
  });
  const expected = ["elected", "deposed, holding []", "elected", "deposed, holding [leader]"];
  assert.deepEqual(calls, expected);
});

test("a leader's own error ends the election", async () => {
  const onElected = () => Promise.reject(new Error("the leader's own"));
  await assert.rejects(hive.elect("leader", { onElected }), /the leader's own/);
});
