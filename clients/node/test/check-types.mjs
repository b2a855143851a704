// Checks the types of the package that is installed in the working directory, from CommonJS and
// from an ES module, under each of TypeScript's module settings.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import ts from "typescript";

const USE = `
  const hive = new beehive.Beehive();
  export const hasRun: Promise<boolean> = hive.once("job", new Date(), (run: beehive.Run) => run.token);
  // @ts-expect-error If the types were not found, this would pass.
  void hive.acquire(1);`;
const FILES = {
  "use.cts": 'import beehive = require("beehive-client");',
  "use.mts": 'import * as beehive from "beehive-client";',
};
const SETTINGS = {
  node10: "commonjs",
  node16: "node16",
  nodenext: "nodenext",
  bundler: "preserve",
};

for (const [file, start] of Object.entries(FILES)) writeFileSync(file, start + USE);
for (const [moduleResolution, module] of Object.entries(SETTINGS)) {
  const json = { module, moduleResolution, strict: true, target: "es2022", lib: ["es2022"] };
  const { options, errors } = ts.convertCompilerOptionsFromJson(json, ".");
  const program = ts.createProgram(Object.keys(FILES), options);
  // The declarations of Node and pg are not ours, and checking them is slow.
  const ours = program
    .getSourceFiles()
    .filter(({ fileName }) => fileName in FILES || fileName.includes("/beehive-client/dist/"));
  const problems = [
    ...errors,
    ...program.getOptionsDiagnostics(),
    ...ours.flatMap((file) => program.getSemanticDiagnostics(file)),
  ];
  assert.equal(
    ts.formatDiagnostics(problems, ts.createCompilerHost(options)),
    "",
    moduleResolution,
  );
}
