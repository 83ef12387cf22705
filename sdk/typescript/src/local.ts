// The caller's own files, on their way to and from the server.
import { randomUUID } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { mkdir, readdir, realpath, rename, rm, symlink } from "node:fs/promises";
import { dirname, isAbsolute, join, resolve, sep } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { ReadEntry } from "tar";

/** Opens a file only when it is read, so that its errors have a listener. */
export async function* readLocal(file: string): AsyncGenerator<Buffer> {
  yield* createReadStream(file, { highWaterMark: 1 << 20 });
}

/** Replaces a file once all of its content has come. */
export async function saveLocal(content: Readable, file: string, mode = 0o666): Promise<void> {
  const partial = join(dirname(file), `.amberbox-${randomUUID()}`);
  try {
    await pipeline(content, createWriteStream(partial, { flags: "wx", mode }));
    await rename(partial, file);
  } finally {
    await rm(partial, { force: true });
  }
}

/** Yields a tar of a folder's contents. */
export async function* pack(folder: string): AsyncGenerator<Buffer> {
  const { create } = await import("tar");
  await readdir(folder); // Says so if it is missing, or is a file.
  yield* create({ cwd: folder, strict: true }, ["."]);
}

/** Unpacks a tar that a sandbox wrote, and returns the paths that were left out as unsafe. */
export async function unpack(open: () => Promise<Readable>, folder: string): Promise<string[]> {
  const { extract } = await import("tar");
  const archive = await open();
  const skipped: string[] = [];
  // Symlinks are made last, and by us, because tar refuses one that leads to another.
  const links = new Map<string, string>();
  function admit(entry: ReadEntry): boolean {
    entry.mode &&= entry.mode & 0o777;
    if (["File", "Directory", "Link"].includes(entry.type)) return true;
    if (entry.type === "SymbolicLink") links.set(entry.path, entry.linkpath ?? "");
    else skipped.push(entry.path);
    return false;
  }
  try {
    await mkdir(folder, { recursive: true });
    await pipeline(archive, extract({ cwd: folder, strict: true, preserveOwner: false, filter: (_, entry) => admit(entry as ReadEntry) }));
  } finally {
    archive.destroy();
  }
  const root = await realpath(folder);
  for (const [path, target] of links) {
    const link = resolve(root, path);
    if (await staysInside(root, link, target)) await rm(link, { force: true }).then(() => symlink(target, link));
    else skipped.push(path);
  }
  return skipped;
}

/** A link stays inside if it is in a real folder there, and climbs only before it can have followed another link. */
async function staysInside(root: string, link: string, target: string): Promise<boolean> {
  const inside = (path: string) => `${path}${sep}`.startsWith(join(root, sep));
  const parent = dirname(link);
  const climbsLate = target.replace(/^(\.\.?(\/|$))*/, "").split(/[/\\]/).includes("..");
  if (isAbsolute(target) || climbsLate || !inside(parent) || !inside(resolve(parent, target))) return false;
  return parent === (await realpath(parent).catch(() => ""));
}
