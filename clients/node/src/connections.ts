// A client's connections, two at most, on which calls take turns and have a time limit.

import { connect, type Socket } from "node:net";
import pg from "pg";

import {
  CANCELLED,
  isTransient,
  NoReplyError,
  OutdatedError,
  ROW_IS_BUSY,
  sqlstateOf,
} from "./errors.js";
import { now } from "./time.js";

const LEAST_TIME_IN_LINE = 5000;
const LONGEST_WAIT = 10_000;
const IDLE_TIME = 2000;
const CANCEL_REQUEST = 80877102;

const GREETING = `
  SELECT pg_backend_pid(), (SELECT extversion FROM pg_extension WHERE extname = 'beehive'),
    EXISTS (SELECT FROM pg_proc WHERE proname = 'beehive_attend'),
    extract(epoch FROM least(nullif(current_setting('statement_timeout'), '0')::interval,
                             nullif(current_setting('lock_timeout'), '0')::interval))`;

// Values stay text, whatever parsers the application has given pg.
const AS_TEXT = { getTypeParser: () => String };

export interface Reply {
  row: (string | null)[];
  /** The clock just before the statement was sent. */
  sent: number;
}

interface Call {
  text: string;
  /** A function is asked when the statement is sent. */
  values: unknown[] | (() => unknown[]);
  limit: number;
  /** Only the keeper's calls have this: how long the server may wait. */
  wait?: number;
  resolve: (reply: Reply) => void;
  reject: (error: unknown) => void;
  timer?: NodeJS.Timeout;
  deadline: number;
}

interface Connection {
  client: pg.Client & { processID?: number; secretKey?: number };
  state: "opening" | "open" | "cancelling" | "closing";
  call?: Call;
  /** From when the call counts as blocked or hanging. */
  stuckAt: number;
  answered?: Promise<unknown>;
  idleTimer?: NodeJS.Timeout;
}

/**
 * The keeper's call goes first, and the others run one at a time, so they cannot starve it. A
 * connection counts until its backend has gone. Idle connections let the process exit.
 */
export class Connections {
  hasConnected = false;
  /** How long a call may wait on the server. Behind a pooler, not at all. */
  longestWait = 0;
  readonly #config: pg.ClientConfig;
  readonly #all = new Set<Connection>();
  readonly #line = new Set<Call>();
  #upkeep?: Call;
  #timer?: NodeJS.Timeout;
  #noSecondUntil = 0;
  #closed = false;

  constructor(config: pg.ClientConfig) {
    this.#config = config;
  }

  /** Runs a statement that gives one row. */
  call(text: string, values: Call["values"], limit: number, wait?: number): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const call = { text, values, limit, wait, resolve, reject, deadline: 0 };
      if (wait !== undefined) this.#upkeep = call;
      this.#line.add(call);
      this.#allow(
        call,
        Math.max(limit, LEAST_TIME_IN_LINE, this.#config.connectionTimeoutMillis ?? 0),
      );
      this.#dispatch();
    });
  }

  /** Gives the keeper's call that is under way at most this much longer. */
  hurry(time: number): void {
    if (this.#upkeep && now() + time < this.#upkeep.deadline) this.#allow(this.#upkeep, time);
  }

  /** Disconnects now or after the calls under way, and after each later call. */
  close(): void {
    this.#closed = true;
    this.hurry(0);
    this.#dispatch();
  }

  #dispatch(): void {
    clearTimeout(this.#timer);
    const all = [...this.#all];
    const free = all.find(({ state, call }) => state === "open" && !call);
    const [first] = all.some(({ call }) => call && call.wait === undefined) ? [] : this.#line;
    const call = this.#upkeep && this.#line.has(this.#upkeep) ? this.#upkeep : first;
    if (!call) {
      if (this.#closed && this.#line.size === 0) this.#closeIdle();
    } else if (free) {
      this.#line.delete(call);
      this.#send(free, call);
      this.#dispatch();
    } else if (all.length < 2 && all[0]?.state !== "opening") {
      const delay = all[0] ? Math.max(all[0].stuckAt, this.#noSecondUntil) - now() : 0;
      if (delay > 0) this.#timer = setTimeout(() => this.#dispatch(), delay).unref();
      else void this.#open(call.limit).then(() => this.#dispatch());
    }
  }

  async #open(limit: number): Promise<void> {
    let connection: Connection | undefined;
    try {
      const connectionTimeoutMillis = this.#config.connectionTimeoutMillis ?? Math.max(limit, 2000);
      const client: Connection["client"] = new pg.Client({
        ...this.#config,
        connectionTimeoutMillis,
      });
      const opened: Connection = (connection = { client, state: "opening", stuckAt: 0 });
      this.#all.add(opened);
      client.on("error", () => this.#disconnect(opened));
      await client.connect();
      (client.connection.stream as Socket).unref();
      const { row } = await new Promise<Reply>((resolve, reject) =>
        this.#send(opened, { text: GREETING, values: [], limit, resolve, reject, deadline: 0 }),
      );
      const [pid, version, canAttend, seconds] = row;
      if (version && canAttend !== "t") {
        throw new OutdatedError(
          `this client needs beehive 0.3.0, and the database has ${version}: run ALTER EXTENSION beehive UPDATE`,
        );
      }
      const timeout = Math.min(
        Number(seconds ?? Infinity) * 1000,
        this.#config.query_timeout || Infinity,
      );
      // A pooler makes up the process id that it gives at the start.
      this.longestWait = Number(pid) === client.processID ? Math.min(LONGEST_WAIT, timeout / 2) : 0;
      this.hasConnected = true;
      if (opened.state === "opening") opened.state = "open";
      this.#closeWhenIdle(opened);
    } catch (error) {
      if (connection?.state === "opening") this.#disconnect(connection);
      const other = [...this.#all].find(({ state }) => state === "open");
      if (other) this.#noSecondUntil = now() + limit / 4;
      else for (const call of this.#line) this.#end(call).reject(error);
      // The only connection is then the keeper's.
      if (other?.call && this.#upkeep && this.#line.has(this.#upkeep)) this.#abandon(other.call);
    }
  }

  #send(connection: Connection, call: Call): void {
    const { text, limit, wait = 0 } = call;
    const values = Array.isArray(call.values) ? call.values : call.values();
    const query: pg.QueryArrayConfig = { text, values, rowMode: "array", types: AS_TEXT };
    const sent = now();
    clearTimeout(connection.idleTimer);
    connection.call = call;
    connection.stuckAt = wait > 0 ? sent : sent + limit / 4;
    this.#allow(call, wait + limit);
    const exchange = async () => {
      try {
        const { rows } = await connection.client.query<Reply["row"]>(query);
        if (!rows[0]) throw new NoReplyError("the server sent no row");
        this.#end(call).resolve({ row: rows[0], sent });
      } catch (error) {
        this.#end(call).reject(error);
        // Only a new connection can find the new primary.
        const isSound = [ROW_IS_BUSY, CANCELLED].includes(sqlstateOf(error) ?? "");
        if (isTransient(error) && !isSound) this.#disconnect(connection);
      }
      connection.call = undefined;
      this.#closeWhenIdle(connection);
      // The caller takes in its token first, so that the keeper's call knows of it.
      queueMicrotask(() => this.#dispatch());
    };
    connection.answered = exchange();
  }

  #allow(call: Call, time: number): void {
    clearTimeout(call.timer);
    const deadline = (call.deadline = now() + time);
    // Timers run before sockets are read. After a busy spell, look for the reply first.
    const giveUp = () => call.deadline === deadline && this.#abandon(call);
    call.timer = setTimeout(() => setImmediate(giveUp), time);
    if (call === this.#upkeep) call.timer.unref();
  }

  #end(call: Call): Call {
    clearTimeout(call.timer);
    call.deadline = 0;
    this.#line.delete(call);
    if (call === this.#upkeep) this.#upkeep = undefined;
    return call;
  }

  /** A backend that waits for a standby outlives its socket, so the call is cancelled first. */
  #abandon(call: Call): void {
    this.#end(call).reject(new NoReplyError("the server did not answer in time"));
    const connection = [...this.#all].find((it) => it.call === call);
    if (!connection || connection.state === "closing") return;
    const next = connection.state;
    Object.assign(connection, { state: "cancelling", call: undefined, stuckAt: 0 });
    // What has silenced one connection has probably silenced the other.
    this.#closeIdle();
    const socket = requestCancel(connection.client);
    const timer = setTimeout(() => {
      socket.destroy();
      this.#disconnect(connection, 0);
    }, call.limit / 2);
    const delivered = new Promise((end) => socket.on("close", end));
    void Promise.all([delivered, connection.answered]).then(() => {
      clearTimeout(timer);
      if (next !== "open") this.#disconnect(connection);
      else if (connection.state === "cancelling") connection.state = next;
      this.#dispatch();
    });
    this.#dispatch();
  }

  #closeWhenIdle(connection: Connection): void {
    clearTimeout(connection.idleTimer);
    const closeIfSpare = () => {
      const open = [...this.#all].filter(({ state }) => state === "open");
      if (open.length > 1) this.#disconnect(connection);
    };
    if (this.#all.size > 1) connection.idleTimer = setTimeout(closeIfSpare, IDLE_TIME).unref();
  }

  #closeIdle(): void {
    for (const it of this.#all) if (it.state === "open" && !it.call) this.#disconnect(it);
  }

  #disconnect(connection: Connection, patience = 250): void {
    if (connection.state === "closing") return;
    connection.state = "closing";
    const forget = () => {
      clearTimeout(timer);
      connection.client.connection.stream.destroy();
      if (this.#all.delete(connection)) this.#dispatch();
    };
    // A server that hangs would never close its end.
    const timer = setTimeout(forget, patience).unref();
    connection.client.end().then(forget, forget);
  }
}

/** pg's own way to cancel has no time limit, and no handler for its socket's errors. */
function requestCancel({
  host,
  port,
  processID = 0,
  secretKey = 0,
  connection,
}: Connection["client"]) {
  const request = Buffer.alloc(16);
  [16, CANCEL_REQUEST, processID, secretKey].forEach((word, at) =>
    request.writeInt32BE(word, at * 4),
  );
  // The name may have moved to another server since.
  const address = (connection.stream as Socket).remoteAddress ?? host;
  const socket = host.startsWith("/")
    ? connect(`${host}/.s.PGSQL.${port}`)
    : connect(port, address);
  socket
    .on("error", () => {})
    .resume()
    .write(request);
  return socket;
}
