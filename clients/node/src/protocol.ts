// The calls that take locks.

import { randomBytes } from "node:crypto";
import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import type { ClientConfig } from "pg";

import { Connections } from "./connections.js";
import { isTransient, NoReplyError, NotAcquiredError } from "./errors.js";
import { type Grant, Attendant, type Waiter } from "./attendant.js";
import type { LockSpec } from "./options.js";
import { Scheduler } from "./scheduler.js";
import { now, pause, timeLimit } from "./time.js";

const ARGUMENTS = "$2, $3, thread => $4, lease => $5, description => $6";
// Tries, and if $1 says so, joins the queue when it is refused.
const ask = (suffix: string, list: string) =>
  `SELECT t, CASE WHEN t IS NULL AND $1 THEN beehive_request${suffix}(${list})::text END
  FROM beehive_acquire${suffix}(${list}, wait => '0') t`;
const ASK = ask("", `${ARGUMENTS}, shared => $7, permits => $8, metadata => $9`);
const ASK_PATH = ask("_path", ARGUMENTS);

/** A client's identity and connections. */
export class Protocol {
  readonly attendant: Attendant;
  readonly scheduler: Scheduler;
  readonly #node = `${hostname()}:${process.pid}:${randomBytes(8).toString("hex")}`;
  readonly #connections: Connections;
  readonly #closing = new AbortController();
  #threads = 0;

  constructor(config: ClientConfig) {
    this.#connections = new Connections(config);
    this.attendant = new Attendant(this.#node, this.#connections);
    this.scheduler = new Scheduler(
      this.#node,
      this.#connections,
      this.attendant,
      this.#closing.signal,
    );
    setMaxListeners(0, this.#closing.signal);
  }

  close(): void {
    this.#closing.abort(new Error("the client is closed"));
    this.attendant.close();
  }

  /**
   * Gives a grant that is being renewed, or rejects and leaves nothing on the server. `enclosing`
   * are the holds of the caller's own blocks.
   */
  async acquire(lock: LockSpec, signal?: AbortSignal, enclosing: Grant[] = []): Promise<Grant> {
    const thread = String(++this.#threads);
    const giveUpAt = now() + lock.wait;
    const waiter: Waiter = { holder: [lock.name, this.#node, thread], lock, giveUpAt };
    let mustCancel = false;
    this.attendant.waiters.set(thread, waiter);
    try {
      for (let tries = 0; !waiter.grant; tries++) {
        this.#closing.signal.throwIfAborted();
        signal?.throwIfAborted();
        const isCircular = lock.wait === Infinity && this.#isInItsOwnWay(lock, enclosing);
        const mayWait = lock.wait > 0 && !isCircular;
        mustCancel = true;
        waiter.failure = undefined;
        try {
          const values = [mayWait, ...waiter.holder, ...lock.parameters];
          const { row, sent } = await this.#connections.call(
            lock.path ? ASK_PATH : ASK,
            values,
            timeLimit(lock.lease),
          );
          if (row[0]) this.attendant.offer(waiter, Number(row[0]), sent);
          if (row[0] && !waiter.grant) throw new NoReplyError("the grant came too late to be used");
          mustCancel = mayWait || tries > 0;
        } catch (error) {
          // A wrong address must not look like a long wait.
          if (!this.#connections.hasConnected && !(error instanceof NoReplyError)) throw error;
          waiter.failure = error;
        }
        if (!waiter.grant && !waiter.failure) {
          if (isCircular)
            throw new Error(`this block holds the lock "${lock.name}", and would wait for itself`);
          if (mayWait) await this.#wait(waiter, signal);
        }
        signal?.throwIfAborted();
        if (waiter.grant) break;
        const { failure } = waiter;
        if (failure && !isTransient(failure)) throw failure as Error;
        // A connection that died while it was idle says nothing about the lock.
        const isStale =
          tries === 0 && failure && !waiter.wake && !(failure instanceof NoReplyError);
        if (now() >= giveUpAt && !isStale) {
          throw new NotAcquiredError(
            `did not get the lock "${lock.name}"`,
            failure ? { cause: failure } : {},
          );
        }
        if (tries > 0) await pause(Math.min(100, lock.lease / 10, giveUpAt - now()), signal);
      }
      signal?.throwIfAborted();
    } catch (error) {
      this.attendant.waiters.delete(thread);
      if (waiter.grant) await this.attendant.release(waiter.grant);
      else if (mustCancel && this.#connections.hasConnected) await this.attendant.cancel(waiter);
      throw error;
    }
    this.attendant.waiters.delete(thread);
    if (this.attendant.isHeld(waiter.grant)) return waiter.grant;
    await this.attendant.release(waiter.grant);
    return this.acquire({ ...lock, wait: giveUpAt - now() }, signal, enclosing);
  }

  /** Ends with a grant, at the end of the wait, or when the request has to be made again. */
  async #wait(waiter: Waiter, signal?: AbortSignal): Promise<void> {
    const signals = [this.attendant.watch(waiter), this.#closing.signal, signal];
    while (now() < waiter.giveUpAt && !signals.some((it) => it?.aborted)) {
      await pause(waiter.giveUpAt - now(), ...signals);
    }
    waiter.wake?.abort();
  }

  /** Whether a refusal of this lock would last for as long as the caller's own blocks do. */
  #isInItsOwnWay({ name, room }: LockSpec, enclosing: Grant[]): boolean {
    const own = enclosing.filter(
      ({ holder, isLive }) => isLive && holder[0] === name && holder[1] === this.#node,
    );
    // A shared request with no limit is refused for an exclusive one ahead, which waits for the block.
    return own.some((grant) => !grant.isShared || own.length >= room || room === Infinity);
  }
}
