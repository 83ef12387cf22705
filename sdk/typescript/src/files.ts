import { stat } from "node:fs/promises";
import type { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { media, type CallOptions, type Content, type Http } from "./http.js";
import { pack, readLocal, saveLocal, unpack } from "./local.js";
import type * as api from "./schema.js";
import { Watch } from "./watch.js";

interface WriteOptions extends CallOptions {
  /** Permissions, such as 0o755. */
  mode?: number;
}

interface TreeOptions extends CallOptions {
  /** Includes all that is under a folder. */
  recursive?: boolean;
}

/** The files of one sandbox. A relative path starts at the user's home folder. */
export class Files {
  constructor(
    private readonly http: Http,
    private readonly path: string,
  ) {}

  /** Replaces a file atomically, and makes its parents. */
  write(path: string, body: Content, { mode, signal }: WriteOptions = {}): Promise<api.File> {
    return this.http.fetch({ method: "PUT", path: this.path, query: { path, mode: mode?.toString(8).padStart(3, "0") }, body, signal });
  }

  /** Returns a file's content as a stream, which fails if the transfer is cut short. */
  stream(path: string, options?: CallOptions): Promise<Readable> {
    return this.#download(path, media.raw, options);
  }

  async read(path: string, options?: CallOptions): Promise<Buffer> {
    return buffer(await this.stream(path, options));
  }

  async readText(path: string, options?: CallOptions): Promise<string> {
    return (await this.read(path, options)).toString();
  }

  /** Streams a local file in, with its permissions. */
  async upload(localFile: string, path: string, options?: WriteOptions): Promise<api.File> {
    return this.write(path, readLocal(localFile), { mode: (await stat(localFile)).mode & 0o777, ...options });
  }

  /** Streams a file out. The local file is replaced only once all has come. */
  async download(path: string, localFile: string, options?: CallOptions): Promise<void> {
    await saveLocal(await this.stream(path, options), localFile);
  }

  /** Copies a local folder's contents into a folder, which is made if need be. */
  uploadFolder(localFolder: string, path: string, { signal }: CallOptions = {}): Promise<api.File> {
    return this.http.fetch({ method: "PUT", path: this.path, query: { path }, body: pack(localFolder), contentType: media.tar, signal });
  }

  /** Copies a folder's contents out. Returns the paths that it left out: links that lead outside, and special files. */
  downloadFolder(path: string, localFolder: string, options?: CallOptions): Promise<string[]> {
    return unpack(() => this.#download(path, media.tar, options), localFolder);
  }

  /** Describes a path, and does not follow a symlink at its end. */
  stat(path: string): Promise<api.File> {
    return this.http.fetch({ method: "GET", path: this.path, query: { path, stat: true } });
  }

  async list(path: string, { recursive, signal }: TreeOptions = {}): Promise<api.Entry[]> {
    const folder = await this.http.fetch<api.File>({ method: "GET", path: this.path, query: { path, list: true, recursive }, signal });
    return folder.entries ?? [];
  }

  async delete(path: string, { recursive, signal }: TreeOptions = {}): Promise<void> {
    await this.http.fetch({ method: "DELETE", path: this.path, query: { path, recursive }, signal });
  }

  /** Watches a file or a folder, and returns once its changes are being reported. */
  watch(path: string, { recursive, signal }: TreeOptions = {}): Promise<Watch> {
    return Watch.open(this.http, { method: "GET", path: `${this.path}/watch`, query: { path, recursive }, signal });
  }

  #download(path: string, accept: string, { signal }: CallOptions = {}): Promise<Readable> {
    return this.http.download({ method: "GET", path: this.path, query: { path }, accept, signal });
  }
}
