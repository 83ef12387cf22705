package main

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/amberbox/amberbox/internal/disk"
	"github.com/amberbox/amberbox/internal/ids"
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
for i in range(1000):
    write(f"tree/{i // 50}/{i}.txt", f"line {i}\n" * 200)
os.mkdir("packages")
for i in range(20):
    with tarfile.open(f"packages/p{i}.tgz", "w:gz") as tar:
        files = {f"lib/{j}.js": f"exports.n = {j};\n" * 100 for j in range(50)}
        for name, text in (files | {"package.json": json.dumps({"name": f"p{i}", "version": "1.0.0"})}).items():
            entry = tarfile.TarInfo("package/" + name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
for i in range(50):
    write(f"python/test_{i}.py", "import json, sqlite3, tempfile, unittest\nclass Test(unittest.TestCase):\n" + "".join(f"""
    def test_{j}(self):
        with tempfile.TemporaryFile("w+") as f:
            json.dump(list(range(1000)), f)
            f.seek(0)
            self.assertEqual(sqlite3.connect(":memory:").execute("select ?", [sum(json.load(f))]).fetchone(), (499500,))
""" for j in range(10)))
for i in range(15):
    write(f"c/f{i}.c", "#include <stdio.h>\n#include <stdlib.h>\n" + "".join(
        f'int f{i}_{j}(int n) {{ int s = 0; while (n--) s += rand() % {j + 2}; return printf("%d", s); }}\n' for j in range(20)))
write("c/main.c", "int main(void) { return 0; }\n")
write("c/Makefile", "CFLAGS = -O2\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n")
print("ok")`

// jobs are everyday work. Each runs in a fresh copy of a folder of the project.
var jobs = []struct{ name, folder, script string }{
	{"git: add, commit and clone 1,000 files", "tree",
		"git init -q . && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a && git clone -q --no-hardlinks . clone"},
	{"npm install of 20 packages, 1,000 files", "packages", "echo {} >package.json && npm install --offline --no-audit --silent --cache cache ./*.tgz"},
	{"Python: 500 tests in 50 modules", "python", "python3 -m unittest -q 2>/dev/null"},
	{"C: make -j2 of 16 files", "c", "make -s -j2"},
}

// A workshop makes a sandbox of the tools image.
type workshop func(*rig) (p runner, id string, remove func())

func insideRows() (rows []row) {
	taken := timeJobs(
		func(r *rig) (runner, string, func()) {
			a := startAmberboxOn(r, toolsImage(), "--pool-size=0")
			id := a.create("")
			return a, id, func() { a.remove(id) }
		},
		bareWorkshop("none"), bareWorkshop("root:self"),
		func(r *rig) (runner, string, func()) {
			d := r.docker()
			id := d.create(d.load(toolsImage()))
			return d, id, func() { d.remove(id) }
		})
	for i, job := range jobs {
		rows = append(rows,
			row{name: job.name, ours: taken(i, 0), peerName: "runsc, same kind of disk", peer: taken(i, 1), target: faster(1)},
			row{name: job.name, ours: taken(i, 0), peerName: "runsc, its default overlay", peer: taken(i, 2)},
			row{name: job.name, ours: taken(i, 0), peerName: "Docker with runc", peer: taken(i, 3)})
	}
	return rows
}

// timeJobs runs all jobs when the first is asked for, in one sandbox of each workshop by turns.
func timeJobs(workshops ...workshop) func(job, workshop int) func(*rig) samples {
	var once sync.Once
	taken := make([][]samples, len(jobs))
	measure := func(r *rig) {
		var folder, script string
		var turns []func() float64
		for _, open := range workshops {
			p, id, remove := open(r)
			defer remove()
			runOK(p, id, "python3", "-c", projectScript)
			turns = append(turns, func() float64 {
				copied := "/workspace/" + ids.New("copy")
				runOK(p, id, "sh", "-c", `cp -r "/workspace/$0" "$1" && echo ok`, folder, copied)
				syscall.Sync()
				return timed(func() { runOK(p, id, "sh", "-c", `cd "$0" && `+script+" && echo ok", copied) })
			})
		}
		for i, job := range jobs {
			folder, script = job.folder, job.script
			taken[i] = inTurn(r.scale(9), turns...)
		}
	}
	return func(job, workshop int) func(*rig) samples {
		return func(r *rig) samples {
			once.Do(func() { measure(r) })
			expect(taken[job] != nil, "an earlier job has failed")
			return taken[job][workshop]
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
		if overlay == "none" { // Else runsc would put /tmp in memory.
			check(os.WriteFile(filepath.Join(g.root, "tmp", "on-disk"), nil, 0o644))
		}
		id := g.start(g.bundle("", "sleep", "infinity"), "run")
		return g, id, func() {
			g.remove(id)
			check(syscall.Unmount(g.root, syscall.MNT_DETACH))
			check(disk.Purge(config))
			check(os.Remove(g.root))
		}
	}
}
