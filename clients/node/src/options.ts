// Checks the options of clients, locks and jobs, and turns them into parameters.

import { types } from "node:util";
import type { ClientConfig } from "pg";

import type { JobOptions, LockOptions, OnceOptions } from "./types.js";

const DEFAULT_LEASE = 30_000;
const SHORTEST_LEASE = 100;

const ADDRESS = ["host", "port", "user", "password", "database"] as const;
// pg passes over a setting that it does not know, and may then connect to another server.
const SESSION = `ssl sslnegotiation options application_name fallback_application_name
  client_encoding statement_timeout lock_timeout query_timeout idle_in_transaction_session_timeout`;
const IN_URL =
  `${SESSION} host port user password db encoding connect_timeout sslmode sslcert sslkey
  sslrootcert uselibpqcompat`.split(/\s+/);
// The last line is what a pool adds to its `options`.
const IN_OBJECT = `${SESSION} ${ADDRESS.join(" ")} connectionString connectionTimeoutMillis stream
  keepAlive keepAliveInitialDelayMillis enableChannelBinding scramMaxIterations types pipeline
  max min maxUses maxLifetimeSeconds idleTimeoutMillis allowExitOnIdle`.split(/\s+/);
// pg would send a part of any other string, with its password, as the name of a database.
const URL_FORM = /^(\/[^=]*$|socket:|[\w+]+:\/\/[^/?#]*(\/[^?#@]*)?(\?[^#]*)?$)/;

export interface LockSpec {
  name: string;
  lease: number;
  wait: number;
  path: boolean;
  /** How many such holds fit side by side. */
  room: number;
  /** What comes after the holder in the statements that acquire and request. */
  parameters: unknown[];
}

export interface JobSpec {
  job: string;
  /** Null if the caller has a scheduler of its own. */
  schedule: string | null;
  lease: number;
  /** The named arguments of `beehive_job_claim`. */
  named: [string, unknown][];
}

export function interval(milliseconds: number): string {
  return `${milliseconds.toFixed(3)} ms`;
}

/** No message quotes a value, which could be a password. */
export function settingsOf(given: string | ClientConfig): ClientConfig {
  const config = typeof given === "string" ? { connectionString: given } : given;
  if ("query" in config || "pool" in config || "href" in config) {
    throw new TypeError("Beehive takes a string or settings, such as pool.options, not a pool");
  }
  refuseUnknown(config, IN_OBJECT);
  const url = config.connectionString ?? "";
  const query = new URLSearchParams(url.split("?")[1]);
  if (url && (!URL_FORM.test(url) || [...query.keys()].some((key) => !IN_URL.includes(key)))) {
    throw new TypeError(
      "a connection string must be a URL such as postgresql://user@host/database, " +
        "with special characters percent-encoded, and only parameters that pg knows",
    );
  }
  const overridden = ADDRESS.find((key) => url && config[key]);
  if (overridden) throw new TypeError(`"${overridden}" has no effect beside connectionString`);
  if (/:\/\/|password=/.test(`${config.host} ${config.database}`)) {
    throw new TypeError("a connection string goes in connectionString, not in host or database");
  }
  const seconds = Number(query.get("connect_timeout") ?? process.env.PGCONNECT_TIMEOUT);
  const connectionTimeoutMillis = config.connectionTimeoutMillis || seconds * 1000 || undefined;
  // A pool's `options` hides the password from a spread.
  return { ...config, password: config.password, connectionTimeoutMillis };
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
  return { ...spec, parameters, room: permits ?? (isShared ? Infinity : 1) };
}

export function jobSpec(
  job: string,
  schedule: string | null,
  options: Omit<JobOptions, "signal" | "drain" | "onError">,
): JobSpec {
  const { lease, timeZone, maxAttempts, backoff, catchUp, backfill, overlap, timeout, ...rest } =
    options;
  refuseUnknown(rest);
  const spec = { job, schedule, lease: leaseOf(lease) };
  const named = Object.entries({
    lease: interval(spec.lease),
    time_zone: timeZone,
    max_attempts: maxAttempts,
    backoff: optional("backoff", backoff),
    catch_up: optional("catchUp", catchUp),
    backfill,
    overlap,
    timeout: optional("timeout", timeout),
  }).filter(([, value]) => value !== undefined);
  return { ...spec, named };
}

export function tickSpec(job: string, at: Date, options: Omit<OnceOptions, "signal">): JobSpec {
  if (!types.isDate(at) || Number.isNaN(at.getTime())) {
    throw new TypeError("at must be a valid Date: the moment for which the tick was scheduled");
  }
  const { lease, maxAttempts = 1, backoff, catchUp, overlap, timeout, ...rest } = options;
  refuseUnknown(rest);
  const spec = jobSpec(job, null, { lease, maxAttempts, backoff, catchUp, overlap, timeout });
  return { ...spec, named: [...spec.named, ["at", at.toISOString()]] };
}

function optional(option: string, value?: number): string | undefined {
  return value === undefined ? undefined : interval(duration(option, value));
}

export function duration(option: string, value: number): number {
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

function refuseUnknown(options: object, known: string[] = []): void {
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown !== undefined) throw new TypeError(`there is no option "${unknown}"`);
}
