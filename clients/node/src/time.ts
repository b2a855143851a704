// Waiting, on the monotonic clock and in milliseconds.

import { NoReplyError } from "./errors.js";

export const now = (): number => performance.now();

export function clamp(value: number, least: number, most: number): number {
  return Math.min(Math.max(value, least), most);
}

/** Settles as `promise` does, or rejects at `deadline`. */
export function within<T>(deadline: number, promise: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = () => reject(new NoReplyError("the server did not answer in time"));
    // Timers run before sockets are read. After a busy spell, look for the reply first.
    const timer = setTimeout(() => setImmediate(giveUp), Math.max(deadline - now(), 0));
    void promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Resolves after `duration`, or as soon as one of the signals has fired. */
export function pause(duration: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
  return new Promise((resolve) => {
    if (duration <= 0 || signals.some((signal) => signal?.aborted)) return resolve();
    const end = () => {
      clearTimeout(timer);
      for (const signal of signals) signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = duration === Infinity ? undefined : setTimeout(end, duration);
    for (const signal of signals) signal?.addEventListener("abort", end);
  });
}
