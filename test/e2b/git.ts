import assert from "node:assert/strict";
import { it } from "node:test";
import { create, e2b, fails, has, sh, trustWorld, world } from "./setup.ts";

it("git helpers", async (t) => {
  const box = await trustWorld(await create(t, { network: { allowOut: [world.git.Name], denyOut: [e2b.ALL_TRAFFIC] } }));
  const { git, files } = box;
  const [remote, path] = [`https://${world.git.Name}/repo.git`, "/home/user/work"];
  const login = { username: "ada", password: "hunter2" };

  await fails(git.clone(remote, { path }), e2b.GitAuthError);
  await git.clone(remote, { path, branch: "main", ...login });
  assert.equal(await files.read("work/README"), "from git\n");
  assert.equal(await git.remoteGet(path, "origin"), remote);

  await git.configureUser("Ada", "ada@example.com");
  await git.setConfig("pull.rebase", "true", { scope: "local", path });
  assert.equal(await git.getConfig("pull.rebase", { scope: "local", path }), "true");

  await git.createBranch(path, "topic");
  await files.write("work/new", "x");
  await git.add(path);
  has(await git.status(path), { currentBranch: "topic", stagedCount: 1 });
  await git.restore(path, { paths: ["new"], staged: true });
  has(await git.status(path), { untrackedCount: 1 });
  await git.add(path, { files: ["new"] });
  await git.commit(path, "Add a file", { authorName: "Grace", authorEmail: "grace@example.com" });
  await fails(git.pull(path), e2b.GitUpstreamError);
  await fails(git.push(path, { remote: "origin", branch: "topic" }), e2b.GitAuthError);
  await git.push(path, { remote: "origin", branch: "topic", ...login });
  await git.reset(path, { mode: "hard", target: "HEAD~" });
  await git.checkoutBranch(path, "main");
  await git.deleteBranch(path, "topic", { force: true });
  assert.deepEqual(await git.branches(path), { branches: ["main"], currentBranch: "main" });

  await git.dangerouslyAuthenticate({ ...login, host: world.git.Name });
  await git.init("fresh", { initialBranch: "trunk" });
  await git.remoteAdd("fresh", "origin", remote);
  await git.pull("fresh", { remote: "origin", branch: "topic" });
  assert.equal(await sh(box, "git -C fresh log -1 --format='%an: %s'"), "Grace: Add a file");
});
