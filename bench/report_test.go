package main

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPercentileDropsNothing(t *testing.T) {
	s := samples{900, 1, 3, 2}
	require.Equal(t, []float64{2, 900}, []float64{s.percentile(50), s.percentile(99)})
}

func TestTable(t *testing.T) {
	var table strings.Builder
	printTable(&table, []result{
		{row: row{name: "A", peerName: "B", target: faster(4)}, ourSamples: samples{2.5}, peerSamples: samples{10, 1234.5}},
		{row: row{name: "C", unit: "MiB", target: under(1)}, ourSamples: samples{1}},
		{row: row{name: "D", target: faster(1)}, err: errors.New("broken")},
	})
	require.Equal(t, []string{
		"| A | ms | 2.5 | 2.5 | 1 | B | 10 | 1234 | 2 | 4× | ≥ 4×, met |",
		"| C | MiB | 1 | 1 | 1 |  |  |  |  |  | < 1, **missed** |",
		"| D | ms |  |  |  |  |  |  |  |  | **failed** |",
		"",
	}, strings.Split(table.String(), "\n")[2:])
}
