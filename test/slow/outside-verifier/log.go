package main

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// tlog.ParseTree accepts only Go's own origin, so the three lines are parsed here.
func openHead(signed []byte, key string) tlog.Tree {
	verifier := must(note.NewVerifier(key))
	lines := strings.Split(must(note.Open(signed, note.VerifierList(verifier))).Text, "\n")
	if lines[0] != verifier.Name() {
		check(errors.New("the origin is not the key's name"))
	}
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

// A proof is some named lines, its hashes, an empty line and a signed head.
func splitProof(text []byte, named int, key string) ([]string, []tlog.Hash, tlog.Tree) {
	opening, head, _ := bytes.Cut(text, []byte("\n\n"))
	lines := strings.Split(string(opening), "\n")
	var hashes []tlog.Hash
	for _, line := range lines[named:] {
		hashes = append(hashes, must(tlog.ParseHash(line)))
	}
	return lines[:named], hashes, openHead(head, key)
}

func includedEvent(text []byte, key string) []byte {
	named, hashes, tree := splitProof(text, 3, key)
	body := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(named[1], "extra ")))
	index := must(strconv.ParseInt(strings.TrimPrefix(named[2], "index "), 10, 64))
	check(tlog.CheckRecord(hashes, tree.N, tree.Hash, index, tlog.RecordHash(body)))
	return body
}

func extendedHead(text []byte, key string, olderHead []byte) tlog.Tree {
	_, hashes, tree := splitProof(text, 1, key)
	older := openHead(olderHead, key)
	check(tlog.CheckTree(hashes, tree.N, tree.Hash, older.N, older.Hash))
	return tree
}

type storedHashes []tlog.Hash

func (stored storedHashes) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	var hashes []tlog.Hash
	for _, index := range indexes {
		hashes = append(hashes, stored[index])
	}
	return hashes, nil
}

func rebuiltLedger(bundle []byte, key string) tlog.Tree {
	lines := bytes.Split(bundle, []byte("\n"))
	var header struct{ Head string }
	check(json.Unmarshal(lines[0], &header))
	var stored storedHashes
	var size int64
	for _, line := range lines {
		if bytes.HasPrefix(line, []byte(`{"at":`)) {
			stored = append(stored, must(tlog.StoredHashes(size, line, stored))...)
			size++
		}
	}
	rebuilt := tlog.Tree{N: size, Hash: must(tlog.TreeHash(size, stored))}
	if rebuilt != openHead([]byte(header.Head), key) {
		check(errors.New("the events are not those of the signed head"))
	}
	return rebuilt
}
