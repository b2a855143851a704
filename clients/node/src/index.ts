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
export { lastTick } from "./cron.js";
export { runCoordinator } from "./node-cron.js";
