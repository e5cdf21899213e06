package main

import (
	"context"
	"encoding/json"

	provenance "github.com/in-toto/attestation/go/predicates/provenance/v1"
	intoto "github.com/in-toto/attestation/go/v1"
	"github.com/secure-systems-lab/go-securesystemslib/dsse"
	"github.com/secure-systems-lab/go-securesystemslib/signerverifier"
	"google.golang.org/protobuf/encoding/protojson"
)

// The signature, then the statement and its predicate against in-toto's own schemas.
func attestedSubjects(line []byte, pem []byte) []*intoto.ResourceDescriptor {
	key := must(signerverifier.LoadKey(pem))
	// With no id of its own, the verifier derives one and holds the envelope's to it.
	key.KeyID = ""
	verifier := must(dsse.NewEnvelopeVerifier(must(signerverifier.NewED25519SignerVerifierFromSSLibKey(key))))
	var envelope dsse.Envelope
	check(json.Unmarshal(line, &envelope))
	must(verifier.Verify(context.Background(), &envelope))

	var statement intoto.Statement
	check(protojson.Unmarshal(must(envelope.DecodeB64Payload()), &statement))
	check(statement.Validate())
	var predicate provenance.Provenance
	check(protojson.Unmarshal(must(protojson.Marshal(statement.Predicate)), &predicate))
	check(predicate.Validate())
	return statement.Subject
}
