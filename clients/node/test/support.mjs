// Looking at the server that the PG* variables name, and waiting for it.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

export const PATIENCE = 60_000;
/** Short enough that a loss is soon noticed, and long enough for a loaded machine. */
export const LEASE = 6000;

export async function connect() {
  const client = new pg.Client();
  await client.connect();
  return client;
}

/** @param {() => unknown} condition */
export async function eventually(condition) {
  const deadline = performance.now() + PATIENCE;
  while (!(await condition())) {
    assert.ok(performance.now() < deadline, `gave up waiting for ${condition}`);
    await sleep(10);
  }
}

export async function connectAdmin() {
  assert.ok(process.env.BEEHIVE_TEST_SERVER, "run these with: make test SUITE=clients TEST=node");
  const client = await connect();
  /** @param {string} text @param {unknown[]} values */
  const rows = async (text, ...values) =>
    (await client.query({ text, values, rowMode: "array" })).rows;
  /** @param {string} text @param {unknown[]} values */
  const value = async (text, ...values) => (await rows(text, ...values))[0][0];
  return {
    rows,
    value,
    end: () => client.end(),
    held: async () => (await rows("SELECT name FROM beehive_held_locks ORDER BY 1")).flat(),
    queued: () => value("SELECT count(DISTINCT (node, thread))::int FROM beehive_requests"),
    /** @param {string} name */
    force: async (name) => assert.equal(await value("SELECT beehive_force_unlock($1)", name), "1"),
    /** @param {number} token */
    async waitForRenewal(token) {
      const now = await value("SELECT clock_timestamp()::text");
      const renewed = "SELECT renewed_at > $1 FROM beehive_held_locks WHERE token = $2";
      await eventually(() => value(renewed, now, token));
    },
  };
}
