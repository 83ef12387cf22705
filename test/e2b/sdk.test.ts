// One process runs every suite, since loading the SDK costs more than most tests do.
import "./commands.ts";
import "./files.ts";
import "./git.ts";
import "./lifecycle.ts";
import "./snapshots.ts";
import "./network.ts";
import "./ports.ts";
import "./accounts.ts";
