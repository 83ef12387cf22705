// Usage: e2b-transfer.ts SANDBOX file|folder|output SOURCE COPY. Prints how many milliseconds E2B's SDK takes
// to copy SOURCE into the sandbox and back to COPY, or to stream the output of the command SOURCE there.
import { mkdirSync, openAsBlob, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { Sandbox } from "e2b";

const [sandbox, kind, source, copy] = process.argv.slice(2);
const box = await Sandbox.connect(sandbox);
const inside = "/workspace/sent";

/** The SDK has no call for a folder: it writes many files at once, and reads each alone. */
async function copyFolder(): Promise<void> {
  const entries = readdirSync(source, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const names = entries.map((entry) => relative(source, join(entry.parentPath, entry.name)));
  await box.files.write(names.map((name) => ({ path: join(inside, name), data: new Blob([readFileSync(join(source, name))]) })));
  for (const name of names) {
    mkdirSync(dirname(join(copy, name)), { recursive: true });
    writeFileSync(join(copy, name), await box.files.read(join(inside, name), { format: "bytes" }));
  }
}

const start = performance.now();
if (kind === "file") {
  await box.files.write(inside, await openAsBlob(source));
  writeFileSync(copy, await box.files.read(inside, { format: "bytes" }));
} else if (kind === "folder") {
  await copyFolder();
} else {
  writeFileSync(copy, (await box.commands.run(source)).stdout);
}
console.log(performance.now() - start);
