// Usage: time-exec.js SANDBOX COUNT. Prints how many milliseconds each exec takes.
import assert from "node:assert/strict";
import { Amberbox } from "amberbox";

const [id, count] = process.argv.slice(-2);
const box = await new Amberbox().sandboxes.get(id);
const times = [];
while (times.length < Number(count)) {
  const start = performance.now();
  const result = await box.exec(["true"]);
  times.push(performance.now() - start);
  assert.equal(result.exit_code, 0);
}
console.log(JSON.stringify(times));
