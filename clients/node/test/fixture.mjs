// A client and an administrator's connection for a file's tests, none of which may leave anything.

import assert from "node:assert/strict";
import { after, afterEach } from "node:test";

import { Beehive } from "../dist/index.js";
import { connectAdmin } from "./support.mjs";

export const admin = await connectAdmin();
export const hive = new Beehive({ application_name: "hive" });

afterEach(async () => assert.deepEqual([await admin.held(), await admin.queued()], [[], 0]));
after(() => admin.end());
