// Drives the Node library by the scenario suite's lines.

import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { Beehive, LockLostError, NotAcquiredError } from "../../../../clients/node/dist/index.js";
import { connect } from "../../../../clients/node/test/support.mjs";

const BARE_ACQUIRE = "SELECT beehive_acquire($1, 'bare', lease => '30 s', wait => '0')";
const BARE_RELEASE = "SELECT beehive_release($1, 'bare')";
const ROUND = 50;

const hive = new Beehive();
/** @type {Record<string, import("../../../../clients/node/dist/index.js").Hold>} */
const holds = {};
/** @type {Record<string, AbortController>} */
const stops = {};

/** @param {unknown[]} words */
const say = (...words) => console.log(words.join(" ").replaceAll("\n", " "));
const countThreads = () => readdirSync("/proc/self/task").length;

/** Ends when it is told to leave, or when one of the signals reports a loss.
 * @param {string} id @param {AbortSignal[]} signals */
async function work(id, signals) {
  const ends = [stops[id].signal, ...signals];
  if (!ends.some((signal) => signal.aborted)) {
    await new Promise((end) => ends.forEach((signal) => signal.addEventListener("abort", end)));
  }
  if (signals.some((signal) => signal.aborted)) say("lost", id);
}

/** @type {Record<string, (id: string, ...words: string[]) => Promise<unknown>>} */
const verbs = {
  lock(id, name, mode, lease, wait) {
    const options = {
      lease: Number(lease),
      wait: wait === "forever" ? undefined : Number(wait),
      shared: mode === "shared",
      path: mode === "path",
      permits: mode.includes("=") ? Number(mode.split("=")[1]) : undefined,
      signal: stops[id].signal,
    };
    return hive.withLock(name, options, (hold) => {
      holds[id] = hold;
      say("held", id, hold.token);
      return work(id, [hold.signal]);
    });
  },

  linger: (id, name, lease) =>
    hive.withLock(name, { lease: Number(lease) }, async ({ token, signal }) => {
      say("held", id, token);
      await work(id, [signal]);
      await work(id, []);
    }),

  async guard(id) {
    const client = await connect();
    try {
      await client.query("BEGIN");
      await holds[id].guard(client);
      await client.query("COMMIT");
      say("guarded", id, "ok");
    } finally {
      await client.end();
    }
  },

  lead: (id, name, lease) =>
    hive.elect(name, {
      lease: Number(lease),
      signal: stops[id].signal,
      onElected(hold) {
        holds[id] = hold;
        say("held", id, hold.token);
      },
      onDeposed: () => holds[id].isHeld() || say("lost", id),
    }),

  job(id, job, lease, fails, ...schedule) {
    const options = { lease: Number(lease), backoff: 200, signal: stops[id].signal };
    return hive.schedule(job, schedule.join(" "), options, ({ attempt }) => {
      say("ran", id, attempt);
      if (attempt <= Number(fails)) throw new Error("planned failure");
    });
  },

  slow(id, job, lease, timeout, ...schedule) {
    const options = {
      lease: Number(lease),
      timeout: timeout === "none" ? undefined : Number(timeout),
      backoff: 200,
      signal: stops[id].signal,
      drain: 0,
    };
    return hive.schedule(job, schedule.join(" "), options, async ({ attempt, signal }) => {
      say("ran", id, attempt);
      await once(signal, "abort");
      say("lost", id);
    });
  },

  jobs(id, prefix, count, ...schedule) {
    const [before, { signal }] = [countThreads(), stops[id]];
    const serving = Array.from({ length: Number(count) }, (_, n) =>
      hive.schedule(prefix + n, schedule.join(" "), { signal }, () => say("ran", id, prefix + n)),
    );
    say("serving", id, countThreads() - before);
    return Promise.all(serving);
  },

  async once(id, job, at, lease, outcome) {
    const options = { lease: Number(lease) };
    const hasRun = await hive.once(job, new Date(Number(at)), options, async (run) => {
      say("ran", id, run.attempt);
      if (outcome === "fail") throw new Error("planned failure");
      if (outcome === "hang") await work(id, [run.signal]);
    });
    say("once", id, hasRun);
  },

  async bench(id, name, count) {
    const connection = await connect();
    let [client, bare] = [0, 0];
    for (let done = 0; done < Number(count); done += ROUND) {
      const start = performance.now();
      for (let n = 0; n < ROUND; n++) await hive.withLock(name, () => {});
      const middle = performance.now();
      for (let n = 0; n < ROUND; n++) {
        await connection.query(BARE_ACQUIRE, [name]);
        await connection.query(BARE_RELEASE, [name]);
      }
      client += middle - start;
      bare += performance.now() - middle;
    }
    await connection.end();
    say("timed", id, Math.round(client * 1000), Math.round(bare * 1000));
  },

  turns: (id, prefix, tasks, locks) =>
    Promise.all(
      Array.from({ length: Number(tasks) }, async (_, number) => {
        const name = prefix + (number % Number(locks));
        while (!stops[id].signal.aborted) await hive.withLock(name, () => sleep(1));
      }),
    ),

  many(id, prefix, count, lease) {
    const before = countThreads();
    /** @param {AbortSignal[]} signals @returns {Promise<void>} */
    const takeNext = (signals) => {
      if (signals.length < Number(count)) {
        const name = prefix + signals.length;
        const options = { lease: Number(lease) };
        return hive.withLock(name, options, ({ signal }) => takeNext([...signals, signal]));
      }
      say("holding", id, countThreads() - before);
      return work(id, signals);
    };
    return takeNext([]);
  },
};

/** @param {string} verb @param {string} id @param {string[]} words */
async function obey(verb, id, words) {
  if (verb === "leave" || verb === "cancel") return stops[id].abort();
  if (verb !== "guard") stops[id] = new AbortController();
  try {
    await verbs[verb](id, ...words);
    if (!["guard", "once", "bench"].includes(verb)) say("left", id, "ok");
  } catch (error) {
    if (error instanceof LockLostError) say(verb === "guard" ? "guarded" : "left", id, "lost");
    else if (error instanceof NotAcquiredError) say("refused", id);
    else if (error === stops[id].signal.reason) say("cancelled", id);
    else say("error", id, error);
  }
}

say("ready");
for await (const line of createInterface({ input: process.stdin })) {
  const [verb, id, ...words] = line.split(" ");
  void obey(verb, id, words);
}
process.exit(0);
