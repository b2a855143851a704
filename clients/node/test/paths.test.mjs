import assert from "node:assert/strict";
import { test } from "node:test";

import { NotAcquiredError } from "../dist/index.js";
import { admin, hive } from "./fixture.mjs";
import { eventually } from "./support.mjs";

test("a path excludes its ancestors until it is left", async () => {
  /** @param {string} name @param {number} [wait] */
  const take = (name, wait) => hive.withLock(name, { path: true, wait }, () => name);
  const [waiting] = await hive.withLock("tenant/42/doc", { path: true }, async () => {
    assert.equal(await take("tenant/420", 0), "tenant/420");
    await assert.rejects(take("tenant", 0), NotAcquiredError);
    const waiting = take("tenant/42");
    await eventually(admin.queued);
    return [waiting];
  });
  assert.equal(await waiting, "tenant/42");
});

test("a path cannot be shared", async () => {
  await assert.rejects(
    hive.withLock("a/b", { path: true, shared: true }, () => {}),
    /shared/,
  );
});
