// Checks the options of locks and jobs, and turns them into SQL parameters.

import type { JobOptions, LockOptions } from "./types.js";

const DEFAULT_LEASE = 30_000;
const SHORTEST_LEASE = 100;

export interface LockSpec {
  name: string;
  lease: number;
  wait: number;
  path: boolean;
  /** What comes after the holder in the statements that acquire and request. */
  parameters: unknown[];
}

export interface JobSpec {
  job: string;
  schedule: string;
  lease: number;
  /** The named arguments of `beehive_job_claim`. */
  named: [string, unknown][];
}

export function interval(milliseconds: number): string {
  return `${milliseconds.toFixed(3)} ms`;
}

export function lockSpec(name: string, options: Omit<LockOptions, "signal">): LockSpec {
  const { wait = Infinity, lease, shared, permits, path, description, metadata, ...rest } = options;
  refuseUnknown(rest);
  if (typeof name !== "string") throw new TypeError("a lock's name must be a string");
  const spec = { name, lease: leaseOf(lease), wait: duration("wait", wait), path: Boolean(path) };
  const isShared = Boolean(shared) || permits != null;
  const parameters: unknown[] = [interval(spec.lease), description];
  if (!path) parameters.push(isShared, permits, JSON.stringify(metadata));
  else if (isShared || metadata !== undefined) {
    throw new TypeError("a path cannot have shared, permits or metadata");
  }
  return { ...spec, parameters };
}

export function jobSpec(
  job: string,
  schedule: string,
  options: Omit<JobOptions, "signal" | "onError">,
): JobSpec {
  const { lease, timeZone, maxAttempts, backoff, catchUp, backfill, overlap, ...rest } = options;
  refuseUnknown(rest);
  const spec = { job, schedule, lease: leaseOf(lease) };
  const named = Object.entries({
    lease: interval(spec.lease),
    time_zone: timeZone,
    max_attempts: maxAttempts,
    backoff: backoff === undefined ? undefined : interval(duration("backoff", backoff)),
    catch_up: catchUp === undefined ? undefined : interval(duration("catchUp", catchUp)),
    backfill,
    overlap,
  }).filter(([, value]) => value !== undefined);
  return { ...spec, named };
}

function duration(option: string, value: number): number {
  if (typeof value !== "number" || Number.isNaN(value)) {
    throw new TypeError(`${option} must be a number of milliseconds, not ${String(value)}`);
  }
  return value;
}

function leaseOf(lease = DEFAULT_LEASE): number {
  if (duration("lease", lease) < SHORTEST_LEASE || lease === Infinity) {
    throw new RangeError(
      `lease is in milliseconds, finite and ${SHORTEST_LEASE} or more: ${lease}`,
    );
  }
  return lease;
}

function refuseUnknown(options: object): void {
  const [unknown] = Object.keys(options);
  if (unknown !== undefined) throw new TypeError(`there is no option "${unknown}"`);
}
