// The library's errors, and which of the server's are worth another try.

import pg from "pg";

export const NOT_THE_HOLDER = "55000";
export const ROW_IS_BUSY = "55P03";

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

export function sqlstateOf(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined;
}

/** Whether the same call may succeed later, perhaps on a new connection. */
export function isTransient(error: unknown): boolean {
  const sqlstate = sqlstateOf(error);
  return sqlstate === undefined || TRANSIENT.some((prefix) => sqlstate.startsWith(prefix));
}
