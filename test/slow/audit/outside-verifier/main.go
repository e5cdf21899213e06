// Checks tritium's output with other people's code, following docs/ledger-format.md alone.
// Each command reads standard input, prints what it accepted, and exits 1 otherwise.
//
//	outside-verifier head KEY
//	outside-verifier inclusion KEY
//	outside-verifier consistency KEY OLDER_HEAD
//	outside-verifier ledger KEY          (a bundle of the whole ledger)
//	outside-verifier run KEY             (a run's bundle, without evidence)
//	outside-verifier attestation KEY_PEM
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func main() {
	input := must(io.ReadAll(os.Stdin))
	switch command, key := os.Args[1], os.Args[2]; command {
	case "head":
		fmt.Println(openHead(input, key).N)
	case "inclusion":
		fmt.Println(string(includedEvent(input, key)))
	case "consistency":
		fmt.Println(extendedHead(input, key, must(os.ReadFile(os.Args[3]))).N)
	case "ledger":
		fmt.Println(rebuiltLedger(input, key).N)
	case "run":
		fmt.Println(rebuiltRun(input, key).N)
	case "attestation":
		for _, subject := range attestedSubjects(input, must(os.ReadFile(key))) {
			fmt.Printf("%s  %s\n", subject.Digest["sha256"], subject.Name)
		}
	default:
		check(errors.New("unknown command " + command))
	}
}
