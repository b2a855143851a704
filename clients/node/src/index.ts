export { Beehive } from "./beehive.js";
export { LockLostError, NotAcquiredError } from "./errors.js";
export type {
  AcquiredHold,
  ElectionOptions,
  Hold,
  JobOptions,
  LockOptions,
  OnceOptions,
  Run,
} from "./types.js";
