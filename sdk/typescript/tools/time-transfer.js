// Usage: time-transfer.js SANDBOX file|folder|output SOURCE COPY. Prints how many milliseconds it takes
// to copy SOURCE into the sandbox and back to COPY, or to stream the output of the command SOURCE there.
import { createWriteStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { Amberbox } from "amberbox";

const [sandbox, kind, source, copy] = process.argv.slice(-4);
const box = await new Amberbox().sandboxes.get(sandbox);
const inside = "/workspace/sent";

async function* output() {
  for await (const chunk of await box.spawn(source)) yield chunk.data;
}

const start = performance.now();
if (kind === "file") {
  await box.files.upload(source, inside);
  await box.files.download(inside, copy);
} else if (kind === "folder") {
  await box.files.uploadFolder(source, inside);
  await box.files.downloadFolder(inside, copy);
} else {
  await pipeline(output, createWriteStream(copy));
}
console.log(performance.now() - start);
