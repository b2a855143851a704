// A run coordinator for node-cron 4. Its types are spelled out here, so it is no dependency.

import type { ChildProcess } from "node:child_process";

import type { Beehive } from "./beehive.js";
import { tickSpec } from "./options.js";
import type { OnceOptions } from "./types.js";

type TaskEvent = "task:stopped" | `execution:${"started" | "finished" | "failed" | "skipped"}`;

interface Context {
  date: Date;
  execution?: { reason: string; startedAt?: Date; error?: Error };
}

interface Task {
  name?: string;
  /** Where a background task runs. */
  forkProcess?: ChildProcess;
  getStatus(): string;
  execute(): Promise<unknown>;
  on(event: TaskEvent, listener: (context: Context) => void): void;
  off(event: TaskEvent, listener: (context: Context) => void): void;
}

export interface RunCoordinator {
  shouldRun(key: string, lease: number): Promise<boolean>;
  onComplete(key: string): Promise<void>;
}

/**
 * Runs each tick of a `distributed` task through `hive.once`, as the job of the task's name. `cron`
 * is the module node-cron, whose hook alone does not tell whether a task has failed.
 */
export function runCoordinator(
  hive: Beehive,
  cron: { getTasks(): Map<string, Task> },
  options: Pick<OnceOptions, "catchUp" | "overlap" | "timeout"> = {},
): RunCoordinator {
  if (typeof cron?.getTasks !== "function")
    throw new TypeError("cron must be the module node-cron");
  // A bad option is an error now, and not at the first tick.
  tickSpec("", new Date(), options);
  const granted = new Map<string, Promise<void>>();
  return {
    shouldRun: (key, lease) =>
      new Promise((answer, refuse) => {
        const [, job = "", moment = ""] = /^(.*):(.{24})$/s.exec(key) ?? [];
        const [task, twin] = [...cron.getTasks().values()].filter(
          (it) => it.name === job && it.getStatus() !== "stopped",
        );
        if (!task || twin) throw new Error(`exactly one started task must be named "${job}"`);
        const tick = serve(hive, task, job, new Date(moment), { ...options, lease }, () => {
          granted.set(key, tick);
          answer(true);
        });
        tick.then(() => answer(false), refuse);
      }),

    async onComplete(key) {
      const tick = granted.get(key);
      granted.delete(key);
      await tick;
    },
  };
}

/** Calls `allow` if this host wins the tick. Rejects only with what node-cron has not reported. */
async function serve(
  hive: Beehive,
  task: Task,
  job: string,
  at: Date,
  options: OnceOptions,
  allow: () => void,
): Promise<void> {
  const { signal, ended, died, unwatch } = watch(task, at);
  const reported = new Set<unknown>();
  let isAllowed = false;
  try {
    await hive.once(job, at, { ...options, signal }, async ({ scheduledAt }) => {
      const isTick = !isAllowed && scheduledAt.getTime() === at.getTime();
      isAllowed ||= isTick;
      if (isTick) allow();
      await Promise.race([isTick ? ended : task.execute(), died]).catch((error: unknown) => {
        reported.add(error);
        throw error;
      });
    });
  } catch (error) {
    if (!reported.has(error) && error !== signal.reason) throw error;
  } finally {
    unwatch();
  }
}

/**
 * Follows a tick by its task's events, since node-cron does not call `onComplete` for one that it
 * drops. `signal` fires once the tick is no longer wanted.
 */
function watch(task: Task, at: Date) {
  const { forkProcess } = task;
  const unwanted = new AbortController();
  const [end, death] = [deferred(), deferred()];
  let started: Context["execution"];
  const ofTick = (listener: (context: Context) => void) => (context: Context) => {
    const isTick = context.date.getTime() === at.getTime();
    if (isTick && context.execution?.reason !== "invoked") listener(context);
  };
  const drop = () => {
    unwanted.abort();
    end.reject(unwanted.signal.reason);
  };
  const listeners = Object.entries({
    "execution:started": ofTick(({ execution }) => (started = execution)),
    "execution:finished": ofTick(() => end.resolve()),
    "execution:failed": ofTick(({ execution }) => end.reject(execution?.error)),
    // A background task waits five seconds for its answer.
    "execution:skipped": ofTick(drop),
    "task:stopped": () => {
      unwanted.abort();
      // A tick that is still in its random delay will never begin.
      if (!forkProcess) setImmediate(() => started?.startedAt || drop());
    },
  }) as [TaskEvent, (context: Context) => void][];
  const onClose = () => {
    unwanted.abort();
    death.reject(new Error("the task's process has ended"));
  };
  for (const [event, listener] of listeners) task.on(event, listener);
  forkProcess?.on("close", onClose);
  const unwatch = () => {
    for (const [event, listener] of listeners) task.off(event, listener);
    forkProcess?.off("close", onClose);
  };
  return { signal: unwanted.signal, ended: end.promise, died: death.promise, unwatch };
}

/** A promise that may be rejected while nobody waits for it. */
function deferred() {
  let resolve!: () => void, reject!: (reason: unknown) => void;
  const promise = new Promise<void>((...settle) => ([resolve, reject] = settle));
  promise.catch(() => {});
  return { promise, resolve, reject };
}
