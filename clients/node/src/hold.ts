// What the work is given.

import type { ClientBase } from "pg";

import { NOT_THE_HOLDER } from "./errors.js";
import { type Grant, type Keeper, TAKEN_AWAY } from "./keeper.js";
import type { Hold } from "./types.js";

const GUARD = "SELECT beehive_guard($1, $2, thread => $3, token => $4)";

export function holdOf(keeper: Keeper, grant: Grant): Hold {
  return {
    name: grant.holder[0],
    token: grant.token,
    signal: grant.controller.signal,
    isHeld: () => keeper.isHeld(grant),
    guard: (client) => guard(keeper, grant, client),
  };
}

async function guard(keeper: Keeper, grant: Grant, client: ClientBase): Promise<void> {
  if ("idleCount" in client) {
    throw new TypeError("guard takes the client that has the transaction, not its pool");
  }
  try {
    await client.query(GUARD, [...grant.holder, grant.token]);
  } catch (cause) {
    // The client may come from another copy of pg, with a DatabaseError of its own.
    if ((cause as { code?: string }).code !== NOT_THE_HOLDER) throw cause;
    keeper.lose(grant, TAKEN_AWAY);
    throw grant.error({ cause });
  }
  // Older versions of pg cannot tell.
  if (client.getTransactionStatus?.() === "I") {
    throw new Error("a guard protects nothing outside a transaction: send BEGIN first");
  }
}
