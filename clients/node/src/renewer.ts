// Renews a client's holds, and declares them lost.

import type { ClientConfig } from "pg";

import { LockLostError, NOT_THE_HOLDER, ROW_IS_BUSY, sqlstateOf } from "./errors.js";
import { Link, timeLimit } from "./link.js";
import { clamp, now } from "./time.js";

// The short lock_timeout keeps a transaction that has one hold's row from delaying the others.
const RENEW = `
  SELECT count(beehive_renew(h.name, h.node, thread => h.thread, token => h.token))
  FROM set_config('lock_timeout', '100ms', true),
       unnest($1::text[], $2::text[], $3::text[], $4::bigint[]) AS h(name, node, thread, token)`;

const LONGEST_TIMER = 2 ** 31 - 1;

export const TAKEN_AWAY = "the server no longer has this hold";
const NOT_RENEWED = "no renewal got through in time";

export type Holder = [name: string, node: string, thread: string | null];

/** A hold as the client knows it. */
export class Grant {
  readonly controller = new AbortController();
  loss?: string;
  renewAt = 0;
  deadline = 0;
  expiresAt = 0;

  constructor(
    readonly holder: Holder,
    readonly token: number,
    readonly lease: number,
    sent: number,
  ) {
    this.confirm(sent);
  }

  /** Counts the lease from `sent`, keeping its last quarter for the work to stop in. */
  confirm(sent: number): void {
    this.renewAt = sent + this.lease / 4;
    this.deadline = sent + (this.lease * 3) / 4;
    this.expiresAt = sent + this.lease;
  }

  error(options?: ErrorOptions): LockLostError {
    const reason = this.loss ?? TAKEN_AWAY;
    return new LockLostError(`lost the lock "${this.holder[0]}": ${reason}`, options);
  }
}

/** One timer serves all holds, and goes on firing while a renewal hangs. */
export class Renewer {
  readonly #link: Link;
  readonly #grants = new Set<Grant>();
  #timer?: NodeJS.Timeout;
  #wakeAt = Infinity;
  #renewing = false;

  constructor(config: ClientConfig) {
    this.#link = new Link(config);
  }

  keep(grant: Grant): void {
    this.#grants.add(grant);
    if (grant.renewAt < this.#wakeAt) this.#wakeUpAt(grant.renewAt);
    this.#timer?.ref();
  }

  /** Stops renewing. Nothing but the release can mark the grant as lost after this. */
  drop(grant: Grant): void {
    if (this.isHeld(grant)) this.#forget(grant);
  }

  isHeld(grant: Grant): boolean {
    if (now() >= grant.deadline) this.lose(grant, NOT_RENEWED);
    return this.#grants.has(grant);
  }

  lose(grant: Grant, reason: string): void {
    if (!this.#forget(grant)) return;
    grant.loss = reason;
    grant.controller.abort(grant.error());
  }

  close(): void {
    this.#link.close();
  }

  #forget(grant: Grant): boolean {
    const wasKept = this.#grants.delete(grant);
    if (this.#grants.size === 0) this.#timer?.unref();
    return wasKept;
  }

  #wakeUpAt(moment: number): void {
    clearTimeout(this.#timer);
    this.#wakeAt = moment;
    if (moment === Infinity) return;
    this.#timer = setTimeout(() => this.#tick(), clamp(moment - now(), 1, LONGEST_TIMER));
  }

  #tick(): void {
    const grants = [...this.#grants].filter((grant) => this.isHeld(grant));
    const moment = now();
    if (!this.#renewing && grants.some((grant) => grant.renewAt <= moment)) {
      this.#renewing = true;
      // Those that are half way there come along, so that batches stay large.
      const due = grants.filter((grant) => grant.renewAt - grant.lease / 8 <= moment);
      const shortest = grants.reduce((least, grant) => Math.min(least, grant.lease), Infinity);
      void this.#renew(due, timeLimit(shortest)).then(() => {
        this.#renewing = false;
        this.#tick();
      });
    }
    let next = Infinity;
    for (const grant of this.#grants) {
      next = Math.min(next, grant.deadline, this.#renewing ? Infinity : grant.renewAt);
    }
    this.#wakeUpAt(next);
  }

  async #renew(batch: Grant[], limit: number): Promise<void> {
    const holders = [0, 1, 2].map((column) => batch.map((grant) => grant.holder[column]));
    const tokens = batch.map((grant) => grant.token);
    try {
      const { sent } = await this.#link.call(RENEW, [...holders, tokens], limit);
      for (const grant of batch) if (this.isHeld(grant)) grant.confirm(sent);
    } catch (error) {
      const sqlstate = sqlstateOf(error);
      if ((sqlstate === NOT_THE_HOLDER || sqlstate === ROW_IS_BUSY) && batch.length > 1) {
        // One hold's error undid the whole statement. Halving finds which.
        await this.#renew(batch.slice(0, batch.length >> 1), limit);
        await this.#renew(batch.slice(batch.length >> 1), limit);
        return;
      }
      for (const grant of batch) {
        if (sqlstate === NOT_THE_HOLDER) this.lose(grant, TAKEN_AWAY);
        else grant.renewAt = now() + Math.min(100, grant.lease / 20);
      }
    }
  }
}
