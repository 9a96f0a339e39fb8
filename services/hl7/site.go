// Package hl7 holds what the inbound and outbound HL7 v2 interfaces share: a site's conventions, the
// codes of measures and units, and the translation of an ADT message. It does no I/O.
// docs/integration.md is the specification.
package hl7

import (
	"cmp"
	"strings"
	"time"

	"github.com/wardwire/wardwire/internal/domain/adt"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/internal/platform/labels"
	"github.com/wardwire/wardwire/services/hl7/er7"
)

// These constants limit the size, in bytes, of the message text and of the reason that are stored
// in an HL7 message's log record.
const (
	MaxStoredTextBytes   = 64 << 10
	MaxStoredReasonBytes = 2000
)

// FeedStatusSaveInterval is how often a feed's status is saved.
const FeedStatusSaveInterval = 2 * time.Second

// A Site holds the hospital's HL7 conventions: its time zone, record number authority, ward names
// and text encoding.
type Site struct {
	TimeZone           *time.Location    // the time zone of timestamps that have no UTC offset
	AssigningAuthority string            // issuer of record numbers; "" if the feed has only one
	WardIDsByName      map[string]string // ward ids, by the hospital's names for them, as WARD or WARD@FACILITY
	FallbackEncoding   charset.Encoding  // the encoding of text that is not UTF-8, if MSH-18 names none
}

// SelectPatientIdentifier returns the patient's record number from identifierList, a field such as
// PID-3. It sets the result's Err if the field has no usable record number.
func (s Site) SelectPatientIdentifier(identifierList er7.FieldValue) (best adt.PatientIdentifier) {
	bestRank := 0
	for cx := range identifierList.Repetitions() {
		issuer, rank := cx.Component(4), 1
		name, oid := issuer.Subcomponent(1).String(), issuer.Subcomponent(2).String()
		switch {
		case cx.String() == "":
			continue
		case s.AssigningAuthority == "" || name+oid == "":
		case strings.EqualFold(name, s.AssigningAuthority) || oid == s.AssigningAuthority:
			rank += 2
		default:
			continue
		}
		if kind := cx.Component(5).String(); kind == "MR" || kind == "MRN" {
			rank++
		}
		if rank > bestRank {
			best = adt.PatientIdentifier{MRN: cx.String(), Authority: cmp.Or(s.AssigningAuthority, labels.Sanitize(name), labels.Sanitize(oid)), HasAuthority: name+oid != ""}
			bestRank = rank
		}
	}
	switch {
	case bestRank == 0 && s.AssigningAuthority != "":
		best.InvalidMRNErr = apperr.Invalid.New("hl7_authority_mrn_missing", "the message has no record number from the authority {authority:q}", s.AssigningAuthority)
	case bestRank == 0:
		best.InvalidMRNErr = apperr.Invalid.New("hl7_mrn_missing", "the message has no record number")
	case labels.HasUndecodedBytes(best.MRN):
		best.InvalidMRNErr = apperr.Invalid.New("hl7_mrn_not_utf8", "the record number is not valid UTF-8; "+adt.EncodingErrorAdvice)
	case labels.Sanitize(best.MRN) != best.MRN:
		best.InvalidMRNErr = apperr.Invalid.New("hl7_mrn_invalid", "the record number is too long, or holds a control character")
	}
	return best
}

// FindWardName returns the hospital's HL7 name for wardID, or "" if none is configured. Of several
// names, it returns the first in alphabetical order.
func (s Site) FindWardName(wardID string) (name string) {
	for hospitalName, mappedID := range s.WardIDsByName {
		if mappedID == wardID && (name == "" || hospitalName < name) {
			name = hospitalName
		}
	}
	return name
}
