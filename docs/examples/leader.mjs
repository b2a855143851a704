// Waits to become the leader, then works for as long as it is sure that it still is.
// Connects as the PG* variables say. Exits with 75 if it had to stop early.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

const LOCK = "leader";
const NODE = `${hostname()}-${randomUUID()}`;
const LEASE_MS = Number(process.env.LEASE_SECONDS ?? 10) * 1000;
const STEPS = Number(process.env.STEPS ?? 100);
const RENEW_EVERY_MS = LEASE_MS / 5;
// The rest of the lease is for the step that is under way.
const TRUSTED_FOR_MS = (LEASE_MS * 3) / 4;

/** @typedef {{ token: string, deadline: number, lost: boolean }} Hold */

const pool = new pg.Pool({ connectionTimeoutMillis: 2000 });
pool.on("error", (error) => console.error(`connection lost: ${error.message}`));

/** @returns {Promise<Hold>} */
async function becomeLeader() {
  const acquire = "SELECT beehive_acquire($1, $2, lease => $3, wait => '0') AS token";
  for (;;) {
    const sent = performance.now();
    try {
      // A bare number would be read as seconds.
      const { token } = (await pool.query(acquire, [LOCK, NODE, `${LEASE_MS} ms`])).rows[0];
      if (token !== null) return { token, deadline: sent + TRUSTED_FOR_MS, lost: false };
      console.log("following");
    } catch (error) {
      console.error(`try failed: ${error}`);
    }
    await sleep(RENEW_EVERY_MS);
  }
}

/** @param {Hold} hold */
async function keepRenewing(hold) {
  while (!hold.lost) {
    await sleep(RENEW_EVERY_MS);
    const sent = performance.now();
    try {
      await pool.query("SELECT beehive_renew($1, $2, token => $3)", [LOCK, NODE, hold.token]);
      hold.deadline = sent + TRUSTED_FOR_MS;
    } catch (error) {
      hold.lost = error instanceof pg.DatabaseError && error.code === "55000";
      console.error(`renewal failed: ${error}`);
    }
  }
}

const hold = await becomeLeader();
// A renewal can hang, so the work never awaits one: it watches the deadline.
void keepRenewing(hold);
for (let step = 0; step < STEPS; step++) {
  if (hold.lost || performance.now() >= hold.deadline) {
    console.log("stopped:", hold.lost ? "lost the lock" : "could not renew");
    process.exit(75);
  }
  console.log(`working with token ${hold.token}`);
  await sleep(100);
}
await pool.query("SELECT beehive_release($1, $2, token => $3)", [LOCK, NODE, hold.token]);
process.exit(0);
