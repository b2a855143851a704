// Waiting, in milliseconds.

export const LONGEST_TIMER = 2 ** 31 - 1;

let suspended = 0;
let greatestLead = Infinity;

/**
 * The monotonic clock stands still while the host is suspended, so this adds whatever the wall
 * clock gains on it. Reading it on both sides of the wall clock keeps a delay from counting twice.
 */
export function now(): number {
  const [before, wall, after] = [performance.now(), Date.now(), performance.now()];
  suspended += Math.max(wall - after - greatestLead, 0);
  greatestLead = wall + 1 - before;
  return after + suspended;
}

/** How long to wait for a reply that takes no waiting on the server. */
export function timeLimit(lease: number): number {
  return clamp(lease / 4, 1000, 10_000);
}

export function clamp(value: number, least: number, most: number): number {
  return Math.min(Math.max(value, least), most);
}

/** Resolves after `duration`, if a timer can be that long, or as soon as one of the signals has fired. */
export function pause(duration: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
  return new Promise((resolve) => {
    if (duration <= 0 || signals.some((signal) => signal?.aborted)) return resolve();
    const end = () => {
      clearTimeout(timer);
      for (const signal of signals) signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = duration <= LONGEST_TIMER ? setTimeout(end, duration) : undefined;
    for (const signal of signals) signal?.addEventListener("abort", end);
  });
}
