// One loop that claims the runs of all a client's schedules, and the calls that end an attempt.

import { type Attendant, FAIL, Grant } from "./attendant.js";
import type { Connections } from "./connections.js";
import { isOutage, isTransient, NoReplyError } from "./errors.js";
import type { JobSpec } from "./options.js";
import { clamp, now, pause, timeLimit } from "./time.js";

const CLAIMED = `name, token, extract(epoch FROM scheduled_at), attempt,
  extract(epoch FROM next_at) - extract(epoch FROM clock_timestamp()), is_due`;
const TRIGGERED = "SELECT to_json(beehive_job_triggered())";
const FINISH = "SELECT beehive_job_finish($1, $2, token => $3)";

// The server forgets a schedule that no host brings.
const CLAIM_EVERY = 110_000;
const POLL_EVERY = 1500;
// A success that is not recorded is run again, so it is worth more patience than a release.
const LONGEST_FINISH = 60_000;
const LONGEST_ERROR_TEXT = 3900;

export interface Claim {
  grant: Grant;
  scheduledAt: Date;
  attempt: number;
  /** Another run is due behind this one. */
  isDue: boolean;
}

/** A schedule or a tick that has no attempt under way. */
interface Idle {
  spec: JobSpec;
  claimAt: number;
  /** Since when its claims have failed. One of them may yet have been granted. */
  failingSince?: number;
  /** Until then, a running attempt may be one whose grant was lost, and that will be free again. */
  unsureUntil?: number;
  /** Fires when it has an outcome, or must have one. */
  over: AbortController;
  claiming?: Promise<void>;
  claim?: Claim;
  refusal?: Error;
}

export class Scheduler {
  readonly #node: string;
  readonly #connections: Connections;
  readonly #attendant: Attendant;
  readonly #closing: AbortSignal;
  readonly #idle = new Set<Idle>();
  /** Set while the loop runs. */
  #wake?: AbortController;
  #pollAt = 0;

  constructor(node: string, connections: Connections, attendant: Attendant, closing: AbortSignal) {
    this.#node = node;
    this.#connections = connections;
    this.#attendant = attendant;
    this.#closing = closing;
    attendant.onRunFreed = (job) => this.#claimNow([job]);
  }

  /**
   * Gives the next run that this host wins, which is being renewed. Gives nothing if `signal` fires
   * first, or for a tick, once nothing is due.
   */
  async next(spec: JobSpec, signal?: AbortSignal): Promise<Claim | undefined> {
    if (signal?.aborted) return;
    this.#closing.throwIfAborted();
    const idle: Idle = { spec, claimAt: now(), over: new AbortController() };
    this.#idle.add(idle);
    if (this.#wake) this.#wake.abort();
    else void this.#loop();
    await pause(Infinity, idle.over.signal, signal, this.#closing);
    this.#idle.delete(idle);
    this.#wake?.abort();
    await idle.claiming;
    if (idle.refusal) throw idle.refusal;
    if (!idle.over.signal.aborted && !signal?.aborted) this.#closing.throwIfAborted();
    return idle.claim;
  }

  /** Records how an attempt ended: with this error text, or else as a success. */
  async finish(grant: Grant, error?: string, isInterrupted = false): Promise<void> {
    const values: unknown[] = [grant.holder[0], this.#node, grant.token];
    if (error !== undefined) {
      values.push(error.replaceAll("\0", "").slice(0, LONGEST_ERROR_TEXT), isInterrupted);
    }
    const sql = error === undefined ? FINISH : FAIL;
    if (await this.#attendant.release(grant, sql, values, LONGEST_FINISH)) {
      this.#attendant.begun.delete(grant.token);
    }
  }

  async #loop(): Promise<void> {
    this.#pollAt = now() + POLL_EVERY;
    while (this.#idle.size > 0) {
      this.#wake = new AbortController();
      const first = [...this.#idle].reduce((a, b) => (b.claimAt < a.claimAt ? b : a));
      const sleep = Math.min(first.claimAt, this.#pollAt) - now();
      if (sleep > 0) await pause(sleep, this.#wake.signal);
      else if (first.claimAt <= this.#pollAt) await (first.claiming = this.#claim(first));
      else await this.#poll(first.spec.lease);
    }
    this.#wake = undefined;
  }

  async #poll(lease: number): Promise<void> {
    try {
      const { row } = await this.#connections.call(TRIGGERED, [], timeLimit(lease));
      this.#claimNow(JSON.parse(row[0] ?? "[]") as string[]);
    } catch {
      // A fault that lasts is reported by the claims.
    }
    this.#pollAt = now() + POLL_EVERY;
  }

  #claimNow(jobs: string[]): void {
    for (const idle of this.#idle) {
      if (jobs.includes(idle.spec.job)) idle.claimAt = Math.min(idle.claimAt, now());
    }
    this.#wake?.abort();
  }

  async #claim(idle: Idle): Promise<void> {
    const { job, schedule, lease, named } = idle.spec;
    const list = named.map(([name], at) => `${name} => $${at + 4}`).join(", ");
    const sql = `SELECT ${CLAIMED} FROM beehive_job_claim($1, $2, $3, ${list})`;
    const values = [job, schedule, this.#node, ...named.map(([, value]) => value)];
    const isTick = schedule === null;
    const began = now();
    let isOver = false;
    let sleep = Math.min(1000, lease / 10);
    idle.claimAt = Infinity;
    this.#attendant.claiming = job;
    try {
      const { row, sent } = await this.#connections.call(sql, values, timeLimit(lease));
      const [name, token, scheduledAt, attempt, nextIn, due] = row;
      const isDue = due === "t";
      if (name && token) {
        this.#attendant.begun.add(Number(token));
        idle.claim = {
          grant: this.#attendant.keep(
            new Grant([name, this.#node, null], Number(token), lease, sent),
          ),
          scheduledAt: new Date(Math.round(Number(scheduledAt) * 1000)),
          attempt: Number(attempt),
          isDue,
        };
      }
      if (idle.failingSince !== undefined) {
        this.#attendant.lookForStrays();
        idle.unsureUntil = now() + lease;
      }
      idle.failingSince = undefined;
      const mayComeBack =
        Number.isFinite(Number(nextIn)) && now() < (idle.unsureUntil ?? -Infinity);
      isOver = isTick && !isDue && !mayComeBack;
      sleep = clamp(Number(nextIn) * 1000, 50, CLAIM_EVERY);
    } catch (error) {
      const { message, code } = error as NodeJS.ErrnoException;
      const mayPass =
        this.#connections.hasConnected || error instanceof NoReplyError ? isTransient : isOutage;
      const isTooLate = isTick && now() - (idle.failingSince ?? began) >= lease;
      if (!mayPass(error) || isTooLate) idle.refusal = error as Error;
      else if (!isTick && idle.failingSince === undefined) {
        const text = 'beehive: cannot claim the job "%s", and will keep trying: %s';
        console.error(text, job, message || code);
      }
      idle.failingSince ??= began;
    }
    this.#attendant.claiming = undefined;
    idle.claimAt = Math.min(idle.claimAt, now() + sleep);
    if (idle.claim || idle.refusal || isOver) {
      this.#idle.delete(idle);
      idle.over.abort();
    }
  }
}
