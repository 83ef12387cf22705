// test/sdk_test.go runs these against the installed package. In one process, they share a sandbox.
import "./client.ts";
import "./commands.ts";
import "./files.ts";
import "./sandboxes.ts";
import { after } from "node:test";
import { box } from "./setup.ts";

after(() => box.delete());
