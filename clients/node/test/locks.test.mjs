import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import pg from "pg";

import { Beehive, LockLostError } from "../dist/index.js";
import { admin, hive } from "./fixture.mjs";
import { connect, eventually, LEASE, PATIENCE } from "./support.mjs";

const CONNECTIONS =
  "FROM pg_stat_activity WHERE application_name = $1 AND datname = current_database()";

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

test("an open transaction on one hold does not cost the others", async (t) => {
  const other = await connect();
  t.after(() => other.end());
  await hive.withLock("spared", { lease: LEASE }, async ({ token }) => {
    const stuck = hive.withLock("stuck", { lease: LEASE }, async ({ signal }) => {
      await other.query(`BEGIN;
        SELECT beehive_renew(name, node, thread => thread) FROM beehive_status('stuck')`);
      await eventually(() => signal.aborted);
      await other.query("ROLLBACK");
    });
    await assert.rejects(stuck, /no renewal/);
    await admin.waitForRenewal(token);
  });
});

test("a signal ends a wait with its reason, and starts no work after it has fired", async () => {
  const stop = new AbortController();
  const wait = () => hive.withLock("awaited", { signal: stop.signal }, () => assert.fail());
  await hive.withLock("awaited", async () => {
    const waiting = wait();
    await eventually(admin.queued);
    stop.abort(new Error("enough"));
    await assert.rejects(waiting, /enough/);
  });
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
  assert.throws(() => new Beehive(/** @type {any} */ (new pg.Pool())), /pool.options/);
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
  const holding = hive.withLock("guarded", { lease: 3_600_000 }, async ({ guard, signal }) => {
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

test("a thousand holds share two connections, which closing ends", async () => {
  const own = new Beehive({ application_name: "many" });
  const connections = () => admin.value(`SELECT count(*)::int ${CONNECTIONS}`, "many");
  /** @param {number} left @returns {Promise<number>} */
  const take = (left) =>
    own.withLock(`many ${left}`, { lease: LEASE * 2 }, ({ token }) =>
      left > 1 ? take(left - 1) : admin.waitForRenewal(token).then(connections),
    );
  assert.equal(await take(1000), 2);
  own.close();
  await eventually(async () => (await connections()) === 0);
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
