// Bench measures Amberbox beside Docker and bare gVisor, and prints a Markdown
// table. It needs root and what "make bench" builds, and works in namespaces and
// a folder of its own.
//
// To measure something new, add a row in rows.go. Code that measures does not
// return errors: it calls check or must, which fail its row.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/amberbox/amberbox/internal/testbed"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("bench: ")
	if err := try(run); err != nil {
		log.Fatal(err)
	}
}

func run() {
	only := flag.String("only", "", "run just the rows whose names match this `regexp`, in either case")
	quick := flag.Bool("quick", false, "check that the rows work, with few samples and little data")
	flag.DurationVar(&patience, "patience", patience, "stop sampling one thing after this long")
	flag.Parse()

	wanted := must(regexp.Compile("(?i)" + *only))
	chosen := slices.DeleteFunc(rows(), func(r row) bool { return !wanted.MatchString(r.name) })
	expect(len(chosen) > 0, "no row matches %q", *only)

	testbed.Isolate()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	host := hardware()
	r := newRig(ctx, *quick)
	defer r.close()
	var results []result
	var failures []error
	for _, row := range chosen {
		start := time.Now()
		res := row.measure(r)
		log.Printf("%3.0f s  %s", time.Since(start).Seconds(), row.name)
		if ctx.Err() != nil {
			failures = append(failures, errors.New("interrupted"))
			break
		}
		if results = append(results, res); res.err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", row.name, res.err))
		}
	}

	printTable(os.Stdout, results)
	fmt.Printf("\nThe ratio is the peer's p50 over Amberbox's, so above 1 favours Amberbox. Sampling ends after %s, and no sample is dropped.\n", patience)
	fmt.Println(strings.Join(append([]string{host}, r.notes...), " "))
	if *quick {
		fmt.Printf("\n**A quick run, with 1/%d of the data that the rows name. Do not quote it.**\n", quickDivisor)
	}
	check(errors.Join(failures...))
}

// A failure is the panic that check raises and try catches.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(ok bool, format string, args ...any) {
	if !ok {
		check(fmt.Errorf(format, args...))
	}
}

// try runs f and returns the first check that failed in it.
func try(f func()) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			err = p.error
		default:
			panic(p)
		}
	}()
	f()
	return nil
}
