import assert from "node:assert/strict";
import { describe, it } from "node:test";
import type * as SDK from "e2b";
import { create, has, own, sh, together, until, url, visit } from "./setup.ts";

// It shows a request's headers, over TLS if there is a certificate.
const server = `
import os, socket, ssl, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
if os.path.exists("tls.pem"):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("tls.pem")
    listener = tls.wrap_socket(listener, server_side=True)
print("ready", flush=True)
while True:
    with listener.accept()[0] as peer:
        request = peer.recv(65536)
        peer.sendall(b"HTTP/1.0 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(request), request))
`;

async function serve(box: SDK.Sandbox, port: number) {
  const command = await box.commands.run(`python3 -c "$SERVER" ${port}`, { background: true, envs: { SERVER: server }, timeoutMs: 0 });
  await until(() => command.stdout);
  return box.getHost(port);
}

describe("ports", together, () => {
  it("serves a host that only its holder knows", async (t) => {
    const box = await create(t, { lifecycle: { onTimeout: "pause", autoResume: true } });
    const stranger = await create(t);
    const host = await serve(box, 8000);
    assert.match((await visit(host)).body, /^Host: localhost:8000\r$/m);
    for (const domain of ["localhost", "guess.localhost", stranger.sandboxDomain]) {
      has(await visit(`8000-${box.sandboxId}.${domain}`), { status: 404 });
    }
    const closed = await visit(box.getHost(8001));
    assert.equal(closed.status, 502);
    has(JSON.parse(closed.body), { message: "The sandbox is running but port is not open", port: 8001, sandboxId: box.sandboxId });

    const routing = { "E2b-Sandbox-Id": box.sandboxId, "E2b-Sandbox-Port": "8000" };
    const byHeaders = (token: string) => visit(new URL(url).host, { ...routing, "X-Access-Token": token });
    const token = Reflect.get(box, "envdAccessToken");
    const routed = await byHeaders(token);
    assert.deepEqual([routed.status, routed.body.includes(token)], [200, false]);
    has(await byHeaders(""), { status: 401 });
    has(await byHeaders(box.sandboxDomain.split(".")[0]), { status: 401 });

    await box.pause();
    has(await visit(host), { status: 200 });
    await box.kill();
    has(await visit(host), { status: 502 });
  });

  it("keeps ports private, masks the host and speaks HTTPS, in a fork too", async (t) => {
    const network = { allowPublicTraffic: false, maskRequestHost: "app.example.com:${PORT}", httpsPorts: [8443] };
    const source = await create(t, { network });
    await sh(source, "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout tls.pem -out cert.pem && cat cert.pem >> tls.pem");
    await serve(source, 8443);
    const copy = own(t, (await source.fork())[0]);
    for (const box of [source, copy]) {
      has((await box.getInfo()).network, network);
      const withToken = (token: string) => visit(box.getHost(8443), { "e2b-traffic-access-token": token });
      has(await visit(box.getHost(8443)), { status: 403 });
      has(await withToken(box.sandboxDomain.split(".")[0]), { status: 403 });
      const { body } = await withToken(box.trafficAccessToken!);
      assert.match(body, /^Host: app.example.com:8443\r$/m);
      assert.ok(!body.includes(box.trafficAccessToken!));
    }
  });
});
