package main

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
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
	return signedBy(header.Head, key, tlog.Tree{N: size, Hash: must(tlog.TreeHash(size, stored))})
}

type subtree struct {
	Skip int64
	Root string
	hash tlog.Hash
}

// A run's bundle has subtrees in place of other runs' events, so its root is folded from the left.
func rebuiltRun(bundle []byte, key string) tlog.Tree {
	lines := bytes.Split(bundle, []byte("\n"))
	var header struct{ Head string }
	check(json.Unmarshal(lines[0], &header))
	var edge []subtree
	var size int64
	for _, line := range lines {
		next := subtree{Skip: 1, hash: tlog.RecordHash(line)}
		if bytes.HasPrefix(line, []byte(`{"skip":`)) {
			check(json.Unmarshal(line, &next))
			next.hash = tlog.Hash(must(hex.DecodeString(next.Root)))
		} else if !bytes.HasPrefix(line, []byte(`{"at":`)) {
			continue
		}
		size += next.Skip
		for ; len(edge) > 0 && edge[len(edge)-1].Skip == next.Skip; edge = edge[:len(edge)-1] {
			next = subtree{Skip: 2 * next.Skip, hash: tlog.NodeHash(edge[len(edge)-1].hash, next.hash)}
		}
		edge = append(edge, next)
	}
	root := edge[len(edge)-1].hash
	for index := len(edge) - 2; index >= 0; index-- {
		root = tlog.NodeHash(edge[index].hash, root)
	}
	return signedBy(header.Head, key, tlog.Tree{N: size, Hash: root})
}

func signedBy(head string, key string, rebuilt tlog.Tree) tlog.Tree {
	if rebuilt != openHead([]byte(head), key) {
		check(errors.New("the events are not those of the signed head"))
	}
	return rebuilt
}
