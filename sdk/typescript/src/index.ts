/// <reference lib="esnext.disposable" preserve="true" />
export type { Groups, Keys, Secrets } from "./account.js";
export { Amberbox, type ClientOptions } from "./client.js";
export * from "./errors.js";
export type { Files } from "./files.js";
export type { CallOptions, Content, OnceOptions } from "./http.js";
export type { Images } from "./images.js";
export type { Listing } from "./listing.js";
export type { Ports } from "./ports.js";
export type { Chunk, Command, Process } from "./process.js";
export type { Sandbox } from "./sandbox.js";
export type { Sandboxes } from "./sandboxes.js";
/** The JSON of the API, such as `api.NetworkPolicy`. */
export type * as api from "./schema.js";
export type { Snapshots } from "./snapshots.js";
export type { Terminal } from "./terminal.js";
export type { Watch } from "./watch.js";
