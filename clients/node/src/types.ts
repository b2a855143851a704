// What callers pass and are given. Durations are milliseconds.

import type { ClientBase } from "pg";

/** One acquisition of a lock, renewed in the background. Its members may be destructured. */
export interface Hold {
  readonly name: string;
  /** Greater than every earlier token of this lock. Pass it to what the work writes to. */
  readonly token: number;
  /** Fires when the work must stop. Unless the lock was forced, a quarter of the lease is left. */
  readonly signal: AbortSignal;
  /** Reads the clock, so it is right even after the event loop was too busy to fire `signal`. */
  readonly isHeld: () => boolean;
  /**
   * Lets the client's open transaction commit only if this hold has not ended. Rejects with
   * `LockLostError` if it has ended already. If it ends later, COMMIT fails with code 55000.
   */
  readonly guard: (client: ClientBase) => Promise<void>;
}

/** A hold that lasts, and keeps the process alive, until it is released or lost. */
export interface AcquiredHold extends Hold {
  /** Rejects with `LockLostError` if the lock had been lost. A second call has the same result. */
  readonly release: () => Promise<void>;
}

/** One attempt at one run of a scheduled job. */
export interface Run extends Hold {
  readonly scheduledAt: Date;
  /** Counts from 1. */
  readonly attempt: number;
}

/** How to hold a lock. With none of these, it is exclusive. */
export interface LockOptions {
  /** How long to wait. The default is for ever, and 0 only tries. */
  wait?: number;
  /** Ends the wait. It has no effect once the lock is held. */
  signal?: AbortSignal;
  /** How long the lock outlives a holder that has died. 30,000 by default. */
  lease?: number;
  /** Hold it beside other shared holders. */
  shared?: boolean;
  /** Hold it as one of at most this many holders. */
  permits?: number;
  /** Also exclude the names above and below this one, as split at `/`. */
  path?: boolean;
  /** Text for whoever looks at the lock. */
  description?: string;
  /** JSON for whoever looks at the lock, such as the leader's address. */
  metadata?: unknown;
}

export interface ElectionOptions extends Omit<LockOptions, "wait"> {
  /** Resigns, and stops standing. */
  signal?: AbortSignal;
  /** Starts the work, or is the work. The hold's signal fires on a loss and on resigning. */
  onElected: (hold: Hold) => unknown;
  /** Stops the work. It follows `onElected`'s promise, and the release waits for it. */
  onDeposed?: () => unknown;
}

/** The arguments of `beehive_job_claim` default as they do there, except `lease`. */
export interface JobOptions {
  /** Stops claiming. An attempt that is under way may finish, within `drain`. */
  signal?: AbortSignal;
  /**
   * How long after `signal` the attempt's own signal fires. It is then interrupted: it is not
   * counted, and is made again. The default is never.
   */
  drain?: number;
  /** Hears of each attempt that failed. The default prints to standard error. */
  onError?: (error: unknown, run: Run) => void;
  /** 30,000 by default. */
  lease?: number;
  timeZone?: string;
  maxAttempts?: number;
  backoff?: number;
  catchUp?: number;
  backfill?: boolean;
  overlap?: boolean;
  /** An attempt that lasts longer is told to stop, and has failed. */
  timeout?: number;
}

/** As for a schedule, but `maxAttempts` is 1 by default. */
export interface OnceOptions extends Pick<
  JobOptions,
  "lease" | "maxAttempts" | "backoff" | "catchUp" | "overlap" | "timeout"
> {
  /** Ends the wait for an earlier run. An attempt that is under way goes on. */
  signal?: AbortSignal;
}
