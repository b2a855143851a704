// Keeps a node's holds and requests with beehive_attend, ends them, and declares holds lost.

import type { Connections } from "./connections.js";
import { isTransient, LockLostError } from "./errors.js";
import { interval, type LockSpec } from "./options.js";
import { now, pause, timeLimit } from "./time.js";

const ATTEND = "CALL beehive_attend($1, $2, $3)";
// With no token, it also ends a request, and a grant whose reply was lost.
const RELEASE = "SELECT beehive_release($1, $2, thread => $3)";
const RELEASE_TOKEN = "SELECT beehive_release($1, $2, thread => $3, token => $4)";
export const FAIL = "SELECT beehive_job_fail($1, $2, token => $3, error => $4, interrupted => $5)";

const LONGEST_RELEASE = 5000;
// Timers do not count the time that the host is suspended, so none is longer than this.
const LONGEST_SLEEP = 250;
const SHORT_PAUSE = 25;
const LONG_PAUSE = 1000;
// How soon an attempt asks whether it was cancelled. After that the server sets the pace.
const FIRST_LOOK = 1000;

export const TAKEN_AWAY = "the server no longer has this hold";
const NOT_RENEWED = "no renewal got through in time";
export const NOT_BEGUN = "the host did not begin this attempt";

export type Holder = [name: string, node: string, thread: string | null];

interface News {
  gained: { name: string; thread: string | null; token: number; job: string | null }[];
  lost: number[];
  /** Why a lost hold was recalled, by token. */
  reasons: Record<string, string>;
  requests: number;
  next_in: number;
}

/** An acquisition that is under way. */
export interface Waiter {
  holder: Holder;
  lock: LockSpec;
  giveUpAt: number;
  /** Set while its request is queued. Fires when it has a grant, or has to ask again. */
  wake?: AbortController;
  grant?: Grant;
  failure?: unknown;
}

/** A hold as the client knows it. */
export class Grant {
  readonly controller = new AbortController();
  isLive = true;
  loss?: string;
  /** For an attempt at a job: when to ask whether it was recalled. */
  lookAt = Infinity;

  /** `sent` is when the latest call that renewed it was sent. */
  constructor(
    readonly holder: Holder,
    readonly token: number,
    readonly lease: number,
    public sent: number,
    readonly isShared = false,
  ) {}

  /** It is renewed after one quarter of its lease, and the last is for the work to stop in. */
  after(quarters: number): number {
    return this.sent + (this.lease * quarters) / 4;
  }

  error(options?: ErrorOptions): LockLostError {
    const reason = this.loss ?? TAKEN_AWAY;
    return new LockLostError(`lost the lock "${this.holder[0]}": ${reason}`, options);
  }
}

/** One timer serves all holds and waiters, and goes on firing while a call hangs. */
export class Attendant {
  /** By thread. */
  readonly waiters = new Map<string | null, Waiter>();
  /** The job whose claim is under way. */
  claiming?: string;
  /** The attempts that were handed to work here, and that the server may still have. */
  readonly begun = new Set<number>();
  /** Hears of a run that was given back because its claim's reply was lost. */
  onRunFreed?: (job: string) => void;
  readonly #node: string;
  readonly #connections: Connections;
  readonly #grants = new Map<number, Grant>();
  /** The tokens that are on their way out, and until when each is left alone. */
  readonly #leaving = new Map<number, number>();
  #timer?: NodeJS.Timeout;
  #wakeAt = Infinity;
  /** When the waiters need the next call. */
  #askAt = 0;
  #notBefore = 0;
  /** What the last call told, unless it failed. */
  #lastNews?: string = "";
  #attending = false;
  #isInDoubt = false;
  #closed = false;

  constructor(node: string, connections: Connections) {
    this.#node = node;
    this.#connections = connections;
  }

  keep(grant: Grant): Grant {
    this.#grants.set(grant.token, grant);
    this.#connections.hurry(grant.lease / 4 + timeLimit(grant.lease));
    if (this.begun.has(grant.token)) grant.lookAt = grant.sent + FIRST_LOOK;
    this.#wakeBy(Math.min(grant.after(1), grant.lookAt));
    return grant;
  }

  /** A grant that came too late to be used is left for the next call, which renews it. */
  offer(waiter: Waiter, token: number, sent: number): void {
    const { lease, room } = waiter.lock;
    if (waiter.grant || now() - sent > lease / 2) return;
    waiter.grant = this.keep(new Grant(waiter.holder, token, lease, sent, room > 1));
    waiter.wake?.abort();
  }

  /** Gives what ends the wait of a waiter whose request is queued. */
  watch(waiter: Waiter): AbortSignal {
    const { signal } = (waiter.wake = new AbortController());
    this.#connections.hurry(waiter.lock.lease / 4 + timeLimit(waiter.lock.lease));
    this.#wakeBy(Infinity);
    this.#ask();
    return signal;
  }

  /** Makes a call even if nothing is held, which shows an attempt that nobody has heard of. */
  lookForStrays(): void {
    this.#isInDoubt = true;
    this.#ask();
  }

  isHeld(grant: Grant, moment = now()): boolean {
    if (moment >= grant.after(3)) this.lose(grant, NOT_RENEWED);
    return grant.isLive;
  }

  lose(grant: Grant, reason: string): void {
    if (!grant.isLive) return;
    this.#drop(grant, grant.after(4));
    grant.loss = reason;
    grant.controller.abort(grant.error());
  }

  /**
   * Ends the hold, or the run, with this statement, and tells whether the server answered.
   * Afterwards `grant.loss` says whether it had been lost.
   */
  async release(
    grant: Grant,
    sql = RELEASE,
    values: unknown[] = grant.holder,
    patience = LONGEST_RELEASE,
  ) {
    this.isHeld(grant);
    this.#drop(grant, Infinity);
    const wasHeld = await this.#farewell(
      sql,
      values,
      grant.lease,
      Math.min(patience, grant.after(4) - now()),
    );
    if (wasHeld === false) grant.loss ??= TAKEN_AWAY;
    this.#leaving.delete(grant.token);
    const wanted = ({ lock }: Waiter) => lock.path || lock.name === grant.holder[0];
    if ([...this.waiters.values()].some(wanted)) this.#ask();
    return wasHeld !== undefined;
  }

  /**
   * Ends a request, or a grant that was never heard of. The server would renew a request in
   * silence, so its release is repeated in the background until it gets through.
   */
  async cancel(waiter: Waiter, patience = Math.min(waiter.lock.lease, LONGEST_RELEASE)) {
    const outcome = await this.#farewell(RELEASE, waiter.holder, waiter.lock.lease, patience);
    if (outcome === undefined && waiter.wake) {
      setTimeout(() => this.#closed || void this.cancel(waiter, 0), LONG_PAUSE).unref();
    }
    this.#ask();
  }

  /** Disconnects once nothing is left to keep. */
  close(): void {
    this.#closed = true;
    this.#tick();
  }

  #drop(grant: Grant, leaveAloneUntil: number): void {
    grant.isLive = false;
    this.#grants.delete(grant.token);
    this.#leaving.set(grant.token, leaveAloneUntil);
    if (this.#grants.size + this.waiters.size === 0 && !this.#closed) this.#timer?.unref();
  }

  /**
   * Whether there was anything to end, or undefined if no call got through. Then the lease ends it,
   * or else it comes back as a gain that nobody wants.
   */
  async #farewell(sql: string, values: unknown[], lease: number, patience: number) {
    const giveUpAt = now() + patience;
    const limit = Math.min(timeLimit(lease), Math.max(patience, LONGEST_RELEASE));
    for (let tries = 0; ; tries++) {
      try {
        const { row } = await this.#connections.call(sql, values, limit);
        // An earlier try may have worked, and only its reply been lost.
        return row[0] === "t" || tries > 0;
      } catch (error) {
        if (!isTransient(error) || now() >= giveUpAt) return undefined;
        if (tries > 0) await pause(100);
      }
    }
  }

  async #discard({ name, thread, token, job }: News["gained"][0], lease: number): Promise<void> {
    this.#leaving.set(token, Infinity);
    const outcome = await (job === null || this.begun.has(token)
      ? this.#farewell(RELEASE_TOKEN, [name, this.#node, thread, token], lease, 0)
      : this.#farewell(FAIL, [name, this.#node, token, NOT_BEGUN, true], lease, 0));
    if (job !== null) this.onRunFreed?.(job);
    this.#leaving.set(token, outcome === undefined ? now() + LONGEST_SLEEP : 0);
    this.#ask();
  }

  #ask(): void {
    this.#askAt = 0;
    if (!this.#attending) this.#tick();
  }

  #wakeBy(moment: number): void {
    const wakeAt = Math.min(moment, now() + LONGEST_SLEEP);
    if (wakeAt < this.#wakeAt) {
      clearTimeout(this.#timer);
      this.#wakeAt = wakeAt;
      this.#timer = setTimeout(() => this.#tick(), Math.max(wakeAt - now(), 1));
    }
    this.#timer?.ref();
  }

  #tick(): void {
    clearTimeout(this.#timer);
    this.#wakeAt = Infinity;
    const moment = now();
    const grants = [...this.#grants.values()].filter((grant) => this.isHeld(grant, moment));
    const queued = [...this.waiters.values()].filter((it) => isQueued(it, moment));
    if (grants.length + queued.length === 0 && !this.#isInDoubt) {
      if (this.#closed && this.#grants.size === 0) this.#connections.close();
      return;
    }
    const renewAt = this.#isInDoubt ? 0 : least(grants, (it) => Math.min(it.after(1), it.lookAt));
    const due = Math.max(
      Math.min(renewAt, queued.length > 0 ? this.#askAt : Infinity),
      this.#notBefore,
    );
    if (!this.#attending && due <= now()) void this.#attend(grants, queued);
    const deadline = least(grants, (grant) => grant.after(3));
    this.#wakeBy(this.#attending ? deadline : Math.min(deadline, due));
  }

  async #attend(grants: Grant[], queued: Waiter[]): Promise<void> {
    this.#attending = true;
    this.#isInDoubt = false;
    this.#askAt = Infinity;
    const began = now();
    for (const [token, until] of this.#leaving) if (until <= began) this.#leaving.delete(token);
    const held = () => [...this.#grants.keys(), ...this.#leaving.keys()];
    const holdLease = least(grants, (grant) => grant.lease);
    const lease = Math.min(
      holdLease,
      least(queued, ({ lock }) => lock.lease),
    );
    // A lease counts from the start of a call, so two waits must leave time to replace a connection
    // that hangs. After a failure, a renewal is urgent.
    const wait =
      queued.length === 0 || this.#lastNews === undefined
        ? 0
        : Math.max(
            0,
            Math.min(
              this.#connections.longestWait,
              holdLease / 8,
              lease / 4,
              least(queued, (it) => it.giveUpAt) - began,
            ),
          );
    const wakes = queued.map((waiter) => waiter.wake);
    try {
      const values = () => [this.#node, held(), interval(wait)];
      const { row, sent } = await this.#connections.call(ATTEND, values, timeLimit(lease), wait);
      const news = JSON.parse(row[0] ?? "") as News;
      this.#takeIn(news, sent, lease);
      for (const grant of grants) {
        if (this.isHeld(grant)) grant.sent = sent;
        if (grant.lookAt < Infinity) grant.lookAt = now() + news.next_in * 1000;
      }
      const left = queued.filter(
        (waiter, at) => isQueued(waiter, sent) && waiter.wake === wakes[at],
      );
      for (const waiter of left) {
        waiter.failure = undefined;
        if (news.requests < left.length) waiter.wake?.abort();
      }
      const told = [...news.gained.map(({ token }) => token), ...news.lost].join();
      const isRepeat = told === this.#lastNews && (told !== "" || now() - sent < wait / 2);
      this.#notBefore = isRepeat ? now() + Math.min(SHORT_PAUSE, lease / 20) : 0;
      this.#lastNews = told;
      const sleep = this.#connections.longestWait > 0 ? 0 : Math.max(news.next_in * 1000, 1);
      this.#askAt = Math.min(this.#askAt, now() + sleep);
    } catch (error) {
      for (const waiter of queued) {
        waiter.failure = error;
        if (!isTransient(error)) waiter.wake?.abort();
      }
      this.#notBefore = now() + Math.min(100, lease / 20);
      this.#lastNews = undefined;
      this.#askAt = 0;
    }
    this.#attending = false;
    this.#tick();
  }

  #takeIn({ gained, lost, reasons }: News, sent: number, lease: number): void {
    // A recalled hold still keeps the next holder out, so it ends only when its work has.
    for (const token of lost) {
      const [grant, reason] = [this.#grants.get(token), reasons[token]];
      if (grant) this.lose(grant, reason == null ? TAKEN_AWAY : `it was recalled: ${reason}`);
      this.#leaving.delete(token);
    }
    for (const gain of gained) {
      const { thread, token, job } = gain;
      if (this.#grants.has(token) || this.#leaving.has(token)) continue;
      const waiter = this.waiters.get(thread);
      if (waiter) this.offer(waiter, token, sent);
      else if (job === this.claiming) this.#isInDoubt = true;
      else void this.#discard(gain, lease);
    }
  }
}

function isQueued({ wake, giveUpAt }: Waiter, moment: number): boolean {
  return wake?.signal.aborted === false && moment < giveUpAt;
}

function least<T>(items: T[], measure: (item: T) => number): number {
  return items.reduce((smallest, item) => Math.min(smallest, measure(item)), Infinity);
}
