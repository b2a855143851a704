// The calls that take and give up locks and jobs.

import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import type { ClientConfig } from "pg";

import {
  isTransient,
  NoReplyError,
  NOT_THE_HOLDER,
  NotAcquiredError,
  sqlstateOf,
} from "./errors.js";
import { Link, type Reply, timeLimit } from "./link.js";
import { interval, type JobSpec, type LockSpec } from "./options.js";
import { Grant, type Holder, Renewer, TAKEN_AWAY } from "./renewer.js";
import { clamp, now, pause } from "./time.js";

const PATH_ARGUMENTS = "$1, $2, thread => $3, lease => $4, description => $5";
const ARGUMENTS = `${PATH_ARGUMENTS}, shared => $6, permits => $7, metadata => $8`;
// Only a call that gets one of these two advisory locks may block. So all the waiters of a database
// together occupy two of a pooler's connections at most.
const SLOT = "pg_try_advisory_xact_lock(1650812264, 1) OR pg_try_advisory_xact_lock(1650812264, 2)";
const TRY = `SELECT beehive_acquire(${ARGUMENTS}, wait => '0')`;
const BLOCK = `SELECT beehive_acquire(${ARGUMENTS},
  wait => CASE WHEN ${SLOT} THEN $9::interval ELSE '0' END)`;
const TRY_PATH = `SELECT beehive_acquire_path(${PATH_ARGUMENTS}, wait => '0')`;
const BLOCK_PATH = `SELECT beehive_acquire_path(${PATH_ARGUMENTS},
  wait => CASE WHEN ${SLOT} THEN $6::interval ELSE '0' END)`;
const REQUEST = `SELECT beehive_request(${ARGUMENTS})`;
const REQUEST_PATH = `SELECT beehive_request_path(${PATH_ARGUMENTS})`;
// With no token, it also ends a request, and a grant whose reply was lost.
const RELEASE = "SELECT beehive_release($1, $2, thread => $3)";
const CLAIMED = `name, token, extract(epoch FROM scheduled_at), attempt,
  extract(epoch FROM next_at - clock_timestamp())`;
// The attempt, renewed, that a claim whose reply was lost has granted. Otherwise a row of NULLs.
const RECOVER = `
  SELECT granted.* FROM (SELECT) AS always LEFT JOIN (
    SELECT name, beehive_token(name, node), extract(epoch FROM scheduled_at), attempt,
           beehive_renew(name, node)
    FROM beehive_job_runs WHERE job = $1 AND node = $2 AND state = 'running'
  ) AS granted ON true`;
const FINISH = "SELECT beehive_job_finish($1, $2, token => $3)";
const FAIL = "SELECT beehive_job_fail($1, $2, token => $3, error => $4)";

const LONGEST_RELEASE = 5000;
// A success that is not recorded is run again, so it is worth more patience.
const LONGEST_FINISH = 60_000;
const LONGEST_ERROR_TEXT = 3900;

export interface Claim {
  grant: Grant;
  scheduledAt: Date;
  attempt: number;
}

/** One loop's identity. A job's lock has no thread, so each attempt gets a node of its own. */
export interface Claimant {
  node?: string;
  mayHold?: boolean;
}

/** A client's identity and connections. */
export class Protocol {
  readonly renewer: Renewer;
  readonly #node = `${hostname()}:${process.pid}:${randomBytes(8).toString("hex")}`;
  readonly #calls: Link;
  readonly #blockingCalls: Link;
  /** For each name, this client's waiters in order of arrival, and what ends their pause. */
  readonly #waiters = new Map<string, Map<Holder, AbortController>>();
  #counter = 0;
  #blocking = false;
  #closed = false;

  constructor(config: ClientConfig) {
    this.renewer = new Renewer(config);
    this.#calls = new Link(config);
    this.#blockingCalls = new Link(config);
  }

  close(): void {
    this.#closed = true;
    this.#calls.close();
    this.#blockingCalls.close();
    this.renewer.close();
  }

  /** Gives a grant that is being renewed, or rejects and leaves nothing on the server. */
  async acquire(lock: LockSpec, signal?: AbortSignal): Promise<Grant> {
    const holder: Holder = [lock.name, this.#node, String(++this.#counter)];
    const started = now();
    const giveUpAt = started + lock.wait;
    let requestAt = Infinity;
    let mustRelease = false;
    try {
      for (let tries = 0; ; tries++) {
        this.#checkOpen();
        signal?.throwIfAborted();
        const began = now();
        const wake = tries > 0 ? this.#listen(holder) : undefined;
        let grant: Grant | undefined;
        let failure: unknown;
        mustRelease = true;
        try {
          if (began >= requestAt) {
            const request = lock.path ? REQUEST_PATH : REQUEST;
            await this.#calls.call(request, [...holder, ...lock.parameters], timeLimit(lock.lease));
            requestAt = began + lock.lease / 4;
          }
          grant = await this.#attempt(holder, lock, tries > 0 ? giveUpAt - began : 0);
          mustRelease = tries > 0 || grant !== undefined;
        } catch (error) {
          this.#throwUnlessTransient(error);
          failure = error;
        }
        signal?.throwIfAborted();
        if (grant) {
          this.renewer.keep(grant);
          mustRelease = false;
          return grant;
        }
        // A connection that died while it was idle says nothing about the lock.
        const stale = tries === 0 && failure && !(failure instanceof NoReplyError);
        if (now() >= giveUpAt && !stale) {
          const cause = failure ? { cause: failure } : {};
          throw new NotAcquiredError(`did not get the lock "${lock.name}"`, cause);
        }
        if (lock.wait > 0 && (tries === 0 || failure)) requestAt = now();
        if (tries > 0) {
          const gap = Math.min(clamp((now() - started) / 100, 25, 250), lock.lease / 4);
          await pause(Math.min(began + gap, giveUpAt) - now(), wake, signal);
        }
      }
    } finally {
      this.#stopListening(holder);
      if (mustRelease && this.#calls.hasConnected) {
        await this.#farewell(RELEASE, holder, lock.lease, now() + lock.lease);
      }
    }
  }

  /** Ends the hold. Afterwards `grant.loss` says whether it had been lost. */
  async release(grant: Grant): Promise<void> {
    await this.#leave(grant, RELEASE, grant.holder);
    const [next] = this.#waiters.get(grant.holder[0])?.values() ?? [];
    next?.abort();
  }

  /** Gives a run that is being renewed, or else the time until the next claim. */
  async claim(job: JobSpec, claimant: Claimant): Promise<Claim | number> {
    this.#checkOpen();
    const node = (claimant.node ??= `${this.#node}/${++this.#counter}`);
    const named = job.named.map(([name], at) => `${name} => $${at + 4}`).join(", ");
    const sql = `SELECT ${CLAIMED} FROM beehive_job_claim($1, $2, $3, ${named})`;
    const parameters = [job.job, job.schedule, node, ...job.named.map(([, value]) => value)];
    const recovering = claimant.mayHold;
    claimant.mayHold = false;
    let reply: Reply;
    try {
      reply = await (recovering
        ? this.#calls.call(RECOVER, [job.job, node], timeLimit(job.lease))
        : this.#calls.call(sql, parameters, timeLimit(job.lease)));
    } catch (error) {
      if (sqlstateOf(error) === NOT_THE_HOLDER) return 0;
      this.#throwUnlessTransient(error);
      claimant.mayHold = true;
      return Math.min(1000, job.lease / 10);
    }
    const [name, token, scheduledAt, attempt, nextIn] = reply.row;
    if (!name || !token) return recovering ? 0 : clamp(Number(nextIn) * 1000, 50, 60_000);
    claimant.node = undefined;
    const grant = new Grant([name, node, null], Number(token), job.lease, reply.sent);
    this.renewer.keep(grant);
    return { grant, scheduledAt: new Date(Number(scheduledAt) * 1000), attempt: Number(attempt) };
  }

  /** Records how a run ended: with this error text, or else as a success. */
  async finish(grant: Grant, error?: string): Promise<void> {
    const parameters = [grant.holder[0], grant.holder[1], grant.token];
    if (error !== undefined)
      parameters.push(error.replaceAll("\0", "").slice(0, LONGEST_ERROR_TEXT));
    await this.#leave(grant, error === undefined ? FINISH : FAIL, parameters);
  }

  /** Stops renewing the grant, and ends it with this statement. */
  async #leave(grant: Grant, sql: string, parameters: unknown[]): Promise<void> {
    this.renewer.drop(grant);
    if (!(await this.#farewell(sql, parameters, grant.lease, grant.expiresAt))) {
      grant.loss ??= TAKEN_AWAY;
    }
  }

  #checkOpen(): void {
    if (this.#closed) throw new Error("the client is closed");
  }

  #throwUnlessTransient(error: unknown): void {
    // A wrong password or address must not look like a long wait.
    const neverConnected = !this.#calls.hasConnected && !(error instanceof NoReplyError);
    if (neverConnected || !isTransient(error)) throw error;
  }

  /** Asks once. One waiter of the client at a time blocks briefly, and the others poll. */
  async #attempt(holder: Holder, lock: LockSpec, timeLeft: number): Promise<Grant | undefined> {
    const parameters = [...holder, ...lock.parameters];
    const limit = timeLimit(lock.lease);
    const block = Math.min(250, lock.lease / 10, timeLeft);
    let reply: Reply;
    if (block > 0 && !this.#blocking && this.#blockingCalls.isOpen(limit)) {
      this.#blocking = true;
      reply = await this.#blockingCalls
        .call(lock.path ? BLOCK_PATH : BLOCK, [...parameters, interval(block)], limit, block)
        .finally(() => (this.#blocking = false));
    } else {
      reply = await this.#calls.call(lock.path ? TRY_PATH : TRY, parameters, limit);
    }
    if (!reply.row[0]) return undefined;
    if (now() - reply.sent > lock.lease / 2) {
      // Asking again renews the hold, and gives a deadline that leaves time to work.
      throw new NoReplyError("the grant came too late to be used");
    }
    return new Grant(holder, Number(reply.row[0]), lock.lease, reply.sent);
  }

  /**
   * Ends a hold, a request or a run. False if it had certainly ended already. A failure is not
   * reported, since the lease ends it anyway.
   */
  async #farewell(sql: string, parameters: unknown[], lease: number, expiresAt: number) {
    const patience = sql === RELEASE ? LONGEST_RELEASE : LONGEST_FINISH;
    const giveUpAt = Math.min(expiresAt, now() + patience);
    const limit = Math.min(timeLimit(lease), patience);
    for (let tries = 0; ; tries++) {
      try {
        const { row } = await this.#calls.call(sql, parameters, limit);
        // An earlier try may have worked, and only its reply been lost.
        return row[0] === "t" || tries > 0;
      } catch (error) {
        if (!isTransient(error) || now() >= giveUpAt) return true;
        if (tries > 0) await pause(100);
      }
    }
  }

  #listen(holder: Holder): AbortSignal {
    const wake = new AbortController();
    const waiters = this.#waiters.get(holder[0]) ?? new Map<Holder, AbortController>();
    this.#waiters.set(holder[0], waiters.set(holder, wake));
    return wake.signal;
  }

  #stopListening(holder: Holder): void {
    const waiters = this.#waiters.get(holder[0]);
    if (waiters?.delete(holder) && waiters.size === 0) this.#waiters.delete(holder[0]);
  }
}
