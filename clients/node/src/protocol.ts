// The calls that take locks and jobs.

import { randomBytes } from "node:crypto";
import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import type { ClientConfig } from "pg";

import { Connections } from "./connections.js";
import {
  isOutage,
  isTransient,
  NoReplyError,
  NOT_THE_HOLDER,
  NotAcquiredError,
  sqlstateOf,
} from "./errors.js";
import { Grant, Keeper, type Waiter } from "./keeper.js";
import type { JobSpec, LockSpec } from "./options.js";
import { clamp, now, pause, timeLimit } from "./time.js";

const PATH_ARGUMENTS = "$2, $3, thread => $4, lease => $5, description => $6";
const ARGUMENTS = `${PATH_ARGUMENTS}, shared => $7, permits => $8, metadata => $9`;
// Tries, and if $1 says so, joins the queue when it is refused.
const ASK = `SELECT t, CASE WHEN t IS NULL AND $1 THEN beehive_request(${ARGUMENTS})::text END
  FROM beehive_acquire(${ARGUMENTS}, wait => '0') t`;
const ASK_PATH = `SELECT t, CASE WHEN t IS NULL AND $1 THEN beehive_request_path(${PATH_ARGUMENTS})::text END
  FROM beehive_acquire_path(${PATH_ARGUMENTS}, wait => '0') t`;
const CLAIMED = `name, token, extract(epoch FROM scheduled_at), attempt,
  extract(epoch FROM next_at - clock_timestamp())`;
// The attempt, renewed, that a claim whose reply was lost has granted. Otherwise a row of NULLs.
const RECOVER = `
  SELECT granted.* FROM (SELECT) AS always LEFT JOIN (
    SELECT name, beehive_token(name, node), extract(epoch FROM scheduled_at), attempt,
           0, beehive_renew(name, node)
    FROM beehive_job_runs
    WHERE job = $1 AND node = $2 AND state = 'running' AND beehive_token(name, node) <> ALL ($3)
  ) AS granted ON true`;
const FINISH = "SELECT beehive_job_finish($1, $2, token => $3)";
const FAIL = "SELECT beehive_job_fail($1, $2, token => $3, error => $4)";

// A success that is not recorded is run again, so it is worth more patience than a release.
const LONGEST_FINISH = 60_000;
const LONGEST_ERROR_TEXT = 3900;

export interface Claim {
  grant: Grant;
  scheduledAt: Date;
  attempt: number;
}

/** A client's identity and connections. */
export class Protocol {
  readonly keeper: Keeper;
  readonly #node = `${hostname()}:${process.pid}:${randomBytes(8).toString("hex")}`;
  readonly #connections: Connections;
  readonly #closing = new AbortController();
  /** The attempts that have begun here, and that the server may still have. None begins twice. */
  readonly #begun = new Set<number>();
  #threads = 0;

  constructor(config: ClientConfig) {
    this.#connections = new Connections(config);
    this.keeper = new Keeper(this.#node, this.#connections);
    setMaxListeners(0, this.#closing.signal);
  }

  close(): void {
    this.#closing.abort(new Error("the client is closed"));
    this.keeper.close();
  }

  /**
   * Gives a grant that is being renewed, or rejects and leaves nothing on the server. `enclosing`
   * are the holds of the caller's own blocks.
   */
  async acquire(lock: LockSpec, signal?: AbortSignal, enclosing: Grant[] = []): Promise<Grant> {
    const thread = String(++this.#threads);
    const giveUpAt = now() + lock.wait;
    const waiter: Waiter = { holder: [lock.name, this.#node, thread], lock, giveUpAt };
    let mustCancel = false;
    this.keeper.waiters.set(thread, waiter);
    try {
      for (let tries = 0; !waiter.grant; tries++) {
        this.#closing.signal.throwIfAborted();
        signal?.throwIfAborted();
        const isCircular = lock.wait === Infinity && this.#isInItsOwnWay(lock, enclosing);
        const mayWait = lock.wait > 0 && !isCircular;
        mustCancel = true;
        waiter.failure = undefined;
        try {
          const values = [mayWait, ...waiter.holder, ...lock.parameters];
          const { row, sent } = await this.#connections.call(
            lock.path ? ASK_PATH : ASK,
            values,
            timeLimit(lock.lease),
          );
          if (row[0]) this.keeper.offer(waiter, Number(row[0]), sent);
          if (row[0] && !waiter.grant) throw new NoReplyError("the grant came too late to be used");
          mustCancel = mayWait || tries > 0;
        } catch (error) {
          // A wrong address must not look like a long wait.
          if (!this.#connections.hasConnected && !(error instanceof NoReplyError)) throw error;
          waiter.failure = error;
        }
        if (!waiter.grant && !waiter.failure) {
          if (isCircular)
            throw new Error(`this block holds the lock "${lock.name}", and would wait for itself`);
          if (mayWait) await this.#wait(waiter, signal);
        }
        signal?.throwIfAborted();
        if (waiter.grant) break;
        const { failure } = waiter;
        if (failure && !isTransient(failure)) throw failure as Error;
        // A connection that died while it was idle says nothing about the lock.
        const isStale =
          tries === 0 && failure && !waiter.wake && !(failure instanceof NoReplyError);
        if (now() >= giveUpAt && !isStale) {
          throw new NotAcquiredError(
            `did not get the lock "${lock.name}"`,
            failure ? { cause: failure } : {},
          );
        }
        if (tries > 0) await pause(Math.min(100, lock.lease / 10, giveUpAt - now()), signal);
      }
      signal?.throwIfAborted();
    } catch (error) {
      this.keeper.waiters.delete(thread);
      if (waiter.grant) await this.keeper.release(waiter.grant);
      else if (mustCancel && this.#connections.hasConnected) await this.keeper.cancel(waiter);
      throw error;
    }
    this.keeper.waiters.delete(thread);
    if (this.keeper.isHeld(waiter.grant)) return waiter.grant;
    await this.keeper.release(waiter.grant);
    return this.acquire({ ...lock, wait: giveUpAt - now() }, signal, enclosing);
  }

  /** Gives the next run that this host wins, which is being renewed, unless `signal` fires first. */
  async claim(spec: JobSpec, signal?: AbortSignal): Promise<Claim | undefined> {
    const { job, schedule, lease, named } = spec;
    const list = named.map(([name], at) => `${name} => $${at + 4}`).join(", ");
    const sql = `SELECT ${CLAIMED} FROM beehive_job_claim($1, $2, $3, ${list})`;
    const values = [job, schedule, this.#node, ...named.map(([, value]) => value)];
    let isInDoubt = false;
    try {
      while (!signal?.aborted) {
        this.#closing.signal.throwIfAborted();
        this.keeper.claims.add(spec);
        let sleep = Math.min(1000, lease / 10);
        try {
          const { row, sent } = await (isInDoubt
            ? this.#connections.call(RECOVER, [job, this.#node, [...this.#begun]], timeLimit(lease))
            : this.#connections.call(sql, values, timeLimit(lease)));
          const [name, token, scheduledAt, attempt, nextIn] = row;
          if (name && token && !this.#begun.has(Number(token))) {
            this.#begun.add(Number(token));
            const grant = this.keeper.keep(
              new Grant([name, this.#node, null], Number(token), lease, sent),
            );
            return {
              grant,
              scheduledAt: new Date(Number(scheduledAt) * 1000),
              attempt: Number(attempt),
            };
          }
          sleep = clamp(Number(nextIn) * 1000, 50, 60_000);
          isInDoubt = false;
        } catch (error) {
          const isGone = sqlstateOf(error) === NOT_THE_HOLDER;
          const mayPass =
            this.#connections.hasConnected || error instanceof NoReplyError
              ? isTransient
              : isOutage;
          if (!isGone && !mayPass(error)) throw error;
          if (!isGone && !isInDoubt) {
            const { message, code } = error as NodeJS.ErrnoException;
            console.error(
              'beehive: cannot claim the job "%s", and will keep trying: %s',
              job,
              message || code,
            );
          }
          isInDoubt = !isGone;
        }
        if (!isInDoubt) this.keeper.claims.delete(spec);
        await pause(sleep, signal, this.#closing.signal);
      }
    } finally {
      this.keeper.claims.delete(spec);
    }
  }

  /** Records how a run ended: with this error text, or else as a success. */
  async finish(grant: Grant, error?: string): Promise<void> {
    const values = [grant.holder[0], this.#node, grant.token];
    if (error !== undefined) values.push(error.replaceAll("\0", "").slice(0, LONGEST_ERROR_TEXT));
    const isOver = await this.keeper.release(
      grant,
      error === undefined ? FINISH : FAIL,
      values,
      LONGEST_FINISH,
    );
    if (isOver) this.#begun.delete(grant.token);
  }

  /** Ends with a grant, at the end of the wait, or when the request has to be made again. */
  async #wait(waiter: Waiter, signal?: AbortSignal): Promise<void> {
    const signals = [this.keeper.watch(waiter), this.#closing.signal, signal];
    while (now() < waiter.giveUpAt && !signals.some((it) => it?.aborted)) {
      await pause(waiter.giveUpAt - now(), ...signals);
    }
    waiter.wake?.abort();
  }

  /** Whether a refusal of this lock would last for as long as the caller's own blocks do. */
  #isInItsOwnWay({ name, room }: LockSpec, enclosing: Grant[]): boolean {
    const own = enclosing.filter(
      ({ holder, isLive }) => isLive && holder[0] === name && holder[1] === this.#node,
    );
    // A shared request with no limit is refused for an exclusive one ahead, which waits for the block.
    return own.some((grant) => !grant.isShared || own.length >= room || room === Infinity);
  }
}
