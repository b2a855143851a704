// One connection, on which calls take turns and have a time limit.

import type { Socket } from "node:net";
import pg from "pg";

import { isTransient, NoReplyError, ROW_IS_BUSY, sqlstateOf } from "./errors.js";
import { clamp, now, within } from "./time.js";

const LEAST_TIME_TO_CONNECT = 5000;

// Values stay text, whatever parsers the application has given pg.
const AS_TEXT = { getTypeParser: () => String };

export interface Reply {
  row: (string | null)[];
  /** The clock just before the statement was sent. */
  sent: number;
}

interface Connection {
  client: pg.Client;
  opening: Promise<unknown>;
  isOpen: boolean;
}

/** How long to wait for a reply that takes no waiting on the server. */
export function timeLimit(lease: number): number {
  return clamp(lease / 4, 1000, 10_000);
}

/** Connects when it is first used, and again after a failure. Idle, it lets the process exit. */
export class Link {
  hasConnected = false;
  readonly #config: pg.ClientConfig;
  #connection?: Connection;
  #lastTurn: Promise<unknown> = Promise.resolve();
  #calls = 0;
  #closed = false;

  constructor(config: pg.ClientConfig) {
    this.#config = config;
  }

  /** Runs a statement that gives one row, and that may wait for `block` on the server. */
  async call(text: string, values: unknown[], limit: number, block = 0): Promise<Reply> {
    const deadline = now() + Math.max(limit, LEAST_TIME_TO_CONNECT);
    const previous = this.#lastTurn;
    let endTurn = () => {};
    this.#lastTurn = new Promise<void>((resolve) => (endTurn = () => resolve()));
    try {
      if (this.#calls++ > 0) await within(deadline, previous);
      const connection = this.#connect(limit);
      if (!connection.isOpen) await within(deadline, connection.opening);
      return await this.#exchange(connection, text, values, block + limit);
    } finally {
      void previous.then(endTurn);
      if (--this.#calls === 0 && this.#closed) this.close();
    }
  }

  /** Starts connecting if need be, without waiting. */
  isOpen(limit: number): boolean {
    return !this.#closed && this.#connect(limit).isOpen;
  }

  /** Disconnects now or after the calls under way, and after each later call. */
  close(): void {
    this.#closed = true;
    if (this.#calls === 0 && this.#connection) this.#disconnect(this.#connection);
  }

  #connect(limit: number): Connection {
    if (this.#connection) return this.#connection;
    const client = new pg.Client({
      connectionTimeoutMillis: Math.max(limit, 2000),
      ...this.#config,
      // A pool's `options` hides the password from a spread.
      password: this.#config.password,
    });
    const connection = { client, opening: client.connect(), isOpen: false };
    const disconnect = () => this.#disconnect(connection);
    client.on("error", disconnect);
    connection.opening.then(() => {
      connection.isOpen = this.hasConnected = true;
      (client.connection.stream as Socket).unref();
    }, disconnect);
    return (this.#connection = connection);
  }

  #disconnect(connection: Connection): void {
    if (this.#connection === connection) this.#connection = undefined;
    void connection.client.end();
    // A server that hangs would never close its end.
    setImmediate(() => connection.client.connection.stream.destroy());
  }

  async #exchange(connection: Connection, text: string, values: unknown[], limit: number) {
    const query: pg.QueryArrayConfig = { text, values, rowMode: "array", types: AS_TEXT };
    const sent = now();
    try {
      const { rows } = await within(sent + limit, connection.client.query<Reply["row"]>(query));
      if (!rows[0]) throw new NoReplyError("the server sent no row");
      return { row: rows[0], sent };
    } catch (error) {
      // Only a new connection can find the new primary.
      if (isTransient(error) && sqlstateOf(error) !== ROW_IS_BUSY) this.#disconnect(connection);
      throw error;
    }
  }
}
