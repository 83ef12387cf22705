// Usage: time-exec.js SANDBOX. Prints how many milliseconds an exec takes: once to warm up, and then for each line of input.
import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { Amberbox } from "amberbox";

const box = await new Amberbox().sandboxes.get(process.argv.at(-1));
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
do {
  const start = performance.now();
  const result = await box.exec(["true"]);
  console.log(performance.now() - start);
  assert.equal(result.exit_code, 0);
} while (!(await lines.next()).done);
