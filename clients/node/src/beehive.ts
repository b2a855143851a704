// The client: locks, elections and schedules.

import { AsyncLocalStorage } from "node:async_hooks";
import { setMaxListeners } from "node:events";
import { inspect, types } from "node:util";
import type { ClientConfig } from "pg";

import { LockLostError } from "./errors.js";
import { holdOf } from "./hold.js";
import { type Grant, NOT_BEGUN } from "./attendant.js";
import { duration, jobSpec, type LockSpec, lockSpec, settingsOf, tickSpec } from "./options.js";
import { Protocol } from "./protocol.js";
import type { Claim } from "./scheduler.js";
import { clamp, LONGEST_TIMER, now, pause } from "./time.js";
import type {
  AcquiredHold,
  ElectionOptions,
  Hold,
  JobOptions,
  LockOptions,
  OnceOptions,
  Run,
} from "./types.js";

type Work<Given, T> = (given: Given) => T | PromiseLike<T>;

/** The last arguments of a call whose options may be left out. */
type Rest<Options, Given, T> = [Work<Given, T>] | [Options, Work<Given, T>];

type Serving = Pick<JobOptions, "signal"> & Required<Pick<JobOptions, "drain" | "onError">>;

/** The holds of the blocks that the running code was started in. */
const enclosing = new AsyncLocalStorage<Grant[]>();

/** Make one for the process. It has connections of its own, which open when they are first used. */
export class Beehive {
  readonly #protocol: Protocol;

  /** Takes what `pg.Client` takes. With nothing, the `PG*` variables apply. */
  constructor(config: string | ClientConfig = {}) {
    this.#protocol = new Protocol(settingsOf(config));
  }

  /**
   * Holds the lock until `work` has settled, and gives its result. It is not re-entrant.
   *
   * Rejects with `NotAcquiredError` once `wait` has passed, and with `LockLostError` if the lock
   * was lost before the work settled.
   */
  withLock<T>(name: string, work: Work<Hold, T>): Promise<T>;
  withLock<T>(name: string, options: LockOptions, work: Work<Hold, T>): Promise<T>;
  async withLock<T>(name: string, ...rest: Rest<LockOptions, Hold, T>) {
    const [{ signal, ...options }, work] = optionsAndWork(rest);
    const grant = await this.#take(lockSpec(name, options), signal);
    return this.#hold(grant, work);
  }

  /** Takes the lock as `withLock` does, for a hold that outlives a block. */
  async acquire(name: string, { signal, ...options }: LockOptions = {}): Promise<AcquiredHold> {
    const grant = await this.#take(lockSpec(name, options), signal);
    let released: Promise<void> | undefined;
    const release = () => (released ??= this.#hold(grant, () => {}));
    // The server tells of a lost hold until it is released. Before its lease has ended, a release
    // would let the next holder in beside work that is still stopping.
    grant.controller.signal.addEventListener("abort", () => {
      const left = clamp(grant.after(4) - now(), 1, LONGEST_TIMER);
      setTimeout(() => void release().catch(() => {}), left).unref();
    });
    return { ...holdOf(this.#protocol.attendant, grant), release };
  }

  /** Stands for leader until `signal` fires, and again after each loss. */
  async elect(name: string, election: ElectionOptions): Promise<void> {
    const { signal, onElected, onDeposed, ...options } = election;
    requireFunction("onElected", onElected);
    const lock = lockSpec(name, options);
    while (!signal?.aborted) {
      try {
        const grant = await this.#take(lock, signal);
        await this.#hold(grant, async (hold) => {
          const term = pause(Infinity, hold.signal, signal);
          void term.then(() => grant.controller.abort(signal?.reason));
          try {
            await onElected(hold);
            await term;
          } finally {
            grant.controller.abort(signal?.reason);
            await onDeposed?.();
          }
        });
      } catch (error) {
        if (!(error instanceof LockLostError || isCausedBy(error, signal))) throw error;
        // A leader whose work always reports a loss must not spin.
        await pause(100, signal);
      }
    }
  }

  /**
   * Runs `work` whenever this host wins a run, until `signal` fires. `schedule` is a crontab line's
   * fields. A rejection is recorded as the attempt's failure, and the server decides when the next
   * attempt is due.
   */
  schedule(job: string, schedule: string, work: Work<Run, unknown>): Promise<void>;
  schedule(
    job: string,
    schedule: string,
    options: JobOptions,
    work: Work<Run, unknown>,
  ): Promise<void>;
  async schedule(job: string, schedule: string, ...rest: Rest<JobOptions, Run, unknown>) {
    const [given, work] = optionsAndWork(rest);
    const { signal, drain = Infinity, onError = printFailure, ...options } = given;
    const spec = jobSpec(job, schedule, options);
    requireFunction("onError", onError);
    duration("drain", drain);
    // Many schedules may share it.
    if (signal) setMaxListeners(0, signal);
    for (let claim; (claim = await this.#protocol.scheduler.next(spec, signal));) {
      await this.#runJob(claim, work, { signal, drain, onError });
    }
  }

  /**
   * Runs a tick of another scheduler on one host, and tells whether that was this one. `at` is the
   * moment for which the tick was scheduled, not that at which its timer fired.
   *
   * `work` is first given any run of the job that was triggered or is to be retried. The call
   * rejects with the first failure, once the tick has been dealt with.
   */
  once(job: string, at: Date, work: Work<Run, unknown>): Promise<boolean>;
  once(job: string, at: Date, options: OnceOptions, work: Work<Run, unknown>): Promise<boolean>;
  async once(job: string, at: Date, ...rest: Rest<OnceOptions, Run, unknown>) {
    const [{ signal, ...options }, work] = optionsAndWork(rest);
    const spec = tickSpec(job, at, options);
    const tick = Math.floor(at.getTime() / 1000) * 1000;
    const failures: unknown[] = [];
    const serving = { signal, drain: Infinity, onError: (error: unknown) => failures.push(error) };
    let hasRun = false;
    try {
      for (let claim; (claim = await this.#protocol.scheduler.next(spec, signal));) {
        const isCounted = await this.#runJob(claim, work, serving);
        hasRun ||= isCounted && claim.scheduledAt.getTime() === tick;
        if (isCounted && !claim.isDue) break;
      }
    } catch (error) {
      failures.push(error);
    }
    if (failures.length > 0) throw failures[0];
    if (!hasRun) signal?.throwIfAborted();
    return hasRun;
  }

  /** Ends waits, and disconnects. Holds go on until their work has settled. */
  close(): void {
    this.#protocol.close();
  }

  #take(lock: LockSpec, signal?: AbortSignal): Promise<Grant> {
    return this.#protocol.acquire(lock, signal, enclosing.getStore());
  }

  async #hold<T>(grant: Grant, work: Work<Hold, T>): Promise<T> {
    const { attendant } = this.#protocol;
    const outer = enclosing.getStore()?.filter((held) => held.isLive) ?? [];
    let result: T;
    try {
      result = await enclosing.run([...outer, grant], work, holdOf(attendant, grant));
    } catch (cause) {
      await attendant.release(grant);
      throw grant.loss && !(cause instanceof LockLostError) ? grant.error({ cause }) : cause;
    }
    await attendant.release(grant);
    if (grant.loss) throw grant.error();
    return result;
  }

  /** Makes an attempt and records its end. Gives false if it was interrupted, and does not count. */
  async #runJob(claim: Claim, work: Work<Run, unknown>, { signal, drain, onError }: Serving) {
    const { attendant, scheduler } = this.#protocol;
    const { grant, scheduledAt, attempt } = claim;
    const run = { ...holdOf(attendant, grant), scheduledAt, attempt };
    if (signal?.aborted || !run.isHeld()) {
      await scheduler.finish(grant, NOT_BEGUN, true);
      return false;
    }
    const report = (error: unknown) =>
      void new Promise((end) => end(onError(error, run))).catch((own) => printFailure(own, run));
    const settled = new AbortController();
    void pause(Infinity, signal, settled.signal)
      .then(() => pause(drain, settled.signal))
      .then(() => settled.signal.aborted || grant.controller.abort(signal?.reason));
    try {
      try {
        await work(run);
      } finally {
        settled.abort();
      }
      // Work that returns because it was told to stop has not succeeded.
      if (!run.isHeld()) throw grant.error();
      run.signal.throwIfAborted();
    } catch (error) {
      const isInterrupted = run.isHeld() && (run.signal.aborted || isCausedBy(error, signal));
      await scheduler.finish(grant, describe(error), isInterrupted);
      if (!isInterrupted) report(error);
      return !isInterrupted;
    }
    await scheduler.finish(grant);
    if (grant.loss) report(grant.error());
    return true;
  }
}

function describe(error: unknown): string {
  try {
    return error instanceof Error ? String(error) : inspect(error);
  } catch {
    return "an error that cannot be printed";
  }
}

function printFailure(error: unknown, run: Run): void {
  console.error('beehive: attempt %d of the job "%s" failed:', run.attempt, run.name, error);
}

function optionsAndWork<Options, Given, T>(rest: Rest<Options, Given, T>) {
  const [options, work] = rest.length === 1 ? [{} as Options, rest[0]] : rest;
  requireFunction("the work", work);
  return [options, work] as const;
}

function requireFunction(what: string, value: unknown): void {
  if (typeof value !== "function") throw new TypeError(`${what} must be a function`);
  if (types.isGeneratorFunction(value))
    throw new TypeError(`${what} is a generator, which would not run`);
}

/** Node's own functions reject with an AbortError whose cause is the signal's reason. */
function isCausedBy(error: unknown, signal?: AbortSignal): boolean {
  if (!signal?.aborted) return false;
  return error === signal.reason || (error instanceof Error && error.cause === signal.reason);
}
