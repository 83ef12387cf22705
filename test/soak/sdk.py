"""Makes the call on each line of stdin with the Python SDK; see sdks_test.go."""

import json
import sys

from amberbox import Amberbox, AmberboxError

client = Amberbox()
box = client.sandboxes.get

calls = {
    "run": lambda id, script: box(id).exec(script, check=True).stdout,
    "write": lambda id, path, content: box(id).files.write(path, content),
    "read": lambda id, path: box(id).files.read_text(path),
    "create": lambda: client.sandboxes.create(network_policy={"type": "deny_all"}).id,
    "restore": lambda snapshot: client.sandboxes.restore(snapshot).id,
    "fork": lambda id: box(id).fork()[0].id,
    "capture": lambda id, kind: box(id).snapshot(kind=kind).id,
    "remove": lambda id: box(id).delete(),
    "suspend": lambda id: box(id).suspend(),
    "resume": lambda id: box(id).resume(),
    "rollBack": lambda id, snapshot: box(id).rollback(snapshot),
}

for line in sys.stdin:
    name, *args = json.loads(line)
    try:
        reply = {"result": str(calls[name](*args))}
    except AmberboxError as error:
        reply = {"error": repr(error), "status": getattr(error, "status", 0)}
    print(json.dumps(reply), flush=True)
