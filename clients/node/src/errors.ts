// The library's errors, and which of the server's are worth another try.

import pg from "pg";

export const NOT_THE_HOLDER = "55000";
export const ROW_IS_BUSY = "55P03";
export const CANCELLED = "57014";

// Connection failures, exhausted resources, shutdowns, a standby, an upgrade under way, and
// conflicts with another transaction.
const TRANSIENT = ["08", "53", "57", "25006", "42P16", ROW_IS_BUSY, "40001", "40P01"];

/** The wait ended without the lock. If the server was unreachable, `cause` says why. */
export class NotAcquiredError extends Error {
  override name = "NotAcquiredError";
}

/** The lock was taken away, or could not be renewed in time. Another holder may have it. */
export class LockLostError extends Error {
  override name = "LockLostError";
}

/** The server did not answer in time. The statement may still take effect. */
export class NoReplyError extends Error {
  override name = "NoReplyError";
}

/** The extension is older than this library. */
export class OutdatedError extends Error {}

export function sqlstateOf(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined;
}

/** Whether the same call may succeed later, perhaps on a new connection. */
export function isTransient(error: unknown): boolean {
  if (error instanceof OutdatedError) return false;
  const sqlstate = sqlstateOf(error);
  return sqlstate === undefined || TRANSIENT.some((prefix) => sqlstate.startsWith(prefix));
}

/** Whether a failure to connect shows a server that is down, and not a mistake in the settings. */
export function isOutage(error: unknown): boolean {
  const { code, message } = error as NodeJS.ErrnoException;
  // PgBouncer has one code for all its refusals.
  if (code === "08P01") return !/authentication|no such|not allowed/.test(message);
  if (sqlstateOf(error)) return isTransient(error);
  return /^E(?!RR_)[A-Z_]+$/.test(code ?? "") || /^(Connection terminated|timeout)/.test(message);
}
