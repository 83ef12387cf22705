package main

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/testbed"
)

// toolsImage is the base image with a C compiler.
func toolsImage() string { return filepath.Join(testbed.Root(), ".cache", "tools.tar") }

// projectScript writes what the jobs work on.
const projectScript = `
import io, json, os, tarfile
def write(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    open(path, "w").write(text)
os.chdir("/workspace")
for i in range(2000):
    write(f"tree/{i // 50}/{i}.txt", f"line {i}\n" * 200)
os.mkdir("packages")
for i in range(40):
    with tarfile.open(f"packages/p{i}.tgz", "w:gz") as tar:
        files = {f"lib/{j}.js": f"exports.n = {j};\n" * 100 for j in range(50)}
        for name, text in (files | {"package.json": json.dumps({"name": f"p{i}", "version": "1.0.0"})}).items():
            entry = tarfile.TarInfo("package/" + name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
for i in range(100):
    write(f"python/test_{i}.py", "import json, sqlite3, tempfile, unittest\nclass Test(unittest.TestCase):\n" + "".join(f"""
    def test_{j}(self):
        with tempfile.TemporaryFile("w+") as f:
            json.dump(list(range(1000)), f)
            f.seek(0)
            self.assertEqual(sqlite3.connect(":memory:").execute("select ?", [sum(json.load(f))]).fetchone(), (499500,))
""" for j in range(10)))
for i in range(30):
    write(f"c/f{i}.c", "#include <stdio.h>\n#include <stdlib.h>\n" + "".join(
        f'int f{i}_{j}(int n) {{ int s = 0; while (n--) s += rand() % {j + 2}; return printf("%d", s); }}\n' for j in range(20)))
write("c/main.c", "int main(void) { return 0; }\n")
write("c/Makefile", "CFLAGS = -O2\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n")
print("ok")`

// jobs are everyday work. Each runs in a fresh copy of a folder of the project.
var jobs = []struct{ name, folder, script string }{
	{"git: add, commit and clone 2,000 files", "tree",
		"git init -q . && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a && git clone -q --no-hardlinks . clone"},
	{"npm install of 40 packages, 2,000 files", "packages", "echo {} >package.json && npm install --offline --no-audit --silent --cache cache ./*.tgz"},
	{"Python: 1,000 tests in 100 modules", "python", "python3 -m unittest -q 2>/dev/null"},
	{"C: make -j2 of 31 files", "c", "make -s -j2"},
}

// A workshop makes a sandbox of the tools image.
type workshop func(*rig) (p runner, id string, remove func())

func insideRows() (rows []row) {
	ours := timeJobs(func(r *rig) (runner, string, func()) {
		a := startAmberbox(r, "--base-image", toolsImage(), "--pool-size=0")
		id := a.create("")
		return a, id, func() { a.remove(id) }
	})
	onDisk, onOverlay := timeJobs(bareWorkshop("none")), timeJobs(bareWorkshop("root:self"))
	underRunc := timeJobs(func(r *rig) (runner, string, func()) {
		d := r.docker()
		id := d.create(d.load(toolsImage()))
		return d, id, func() { d.remove(id) }
	})
	for i, job := range jobs {
		rows = append(rows,
			row{name: job.name, ours: ours(i), peerName: "runsc, same kind of disk", peer: onDisk(i), target: faster(1)},
			row{name: job.name, ours: ours(i), peerName: "runsc, its default overlay", peer: onOverlay(i)},
			row{name: job.name, ours: ours(i), peerName: "Docker with runc", peer: underRunc(i)})
	}
	return rows
}

// timeJobs runs all jobs in one sandbox when the first is asked for.
func timeJobs(open workshop) func(job int) func(*rig) samples {
	var once sync.Once
	taken := make([]samples, len(jobs))
	measure := func(r *rig) {
		p, id, remove := open(r)
		defer remove()
		runOK(p, id, "python3", "-c", projectScript)
		for i, job := range jobs {
			taken[i] = repeat(r.scale(3), func() float64 {
				runOK(p, id, "sh", "-c", `cd /workspace && rm -rf copy && cp -r "$0" copy && echo ok`, job.folder)
				syscall.Sync()
				return timed(func() { runOK(p, id, "sh", "-c", "cd /workspace/copy && "+job.script+" && echo ok") })
			})
		}
	}
	return func(job int) func(*rig) samples {
		return func(r *rig) samples {
			once.Do(func() { measure(r) })
			expect(taken[job] != nil, "an earlier job has failed")
			return taken[job]
		}
	}
}

// bareWorkshop gives runsc a disk like a sandbox's, and a setting of its own overlay.
func bareWorkshop(overlay string) workshop {
	return func(r *rig) (runner, string, func()) {
		g := newGVisor(r, toolsImage())
		g.overlay, g.root = overlay, r.folder("root")
		config := disk.Config{DataDir: r.folder("disk")}
		pool := must(disk.Open(config))
		check(pool.Create("disk", ""))
		check(pool.Mount("disk", g.base.Root, g.root))
		id := g.start(g.bundle("", "sleep", "infinity"), "run")
		return g, id, func() {
			g.remove(id)
			check(syscall.Unmount(g.root, syscall.MNT_DETACH))
			check(disk.Purge(config))
			check(os.Remove(g.root))
		}
	}
}
