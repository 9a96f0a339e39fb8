package adt

import (
	"context"
	"strings"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxPatientPairsPerMergeMessage = 100

// mergeRecords merges patient records: for each subject of the message, PriorIdentifier becomes an
// alias of Identifier. Neither record number needs to be registered beforehand.
func (e *movementEvaluation) mergeRecords(ctx context.Context) error {
	if len(e.Subjects) == 0 || len(e.Subjects) > maxPatientPairsPerMergeMessage {
		return apperr.Invalid.New("hl7_merge_pair_count", "a merge needs 1 to {max} pairs of PID and MRG", maxPatientPairsPerMergeMessage)
	}
	for _, pair := range e.Subjects {
		survivor, err := e.findAndVerifyPatient(ctx, pair)
		if err != nil {
			return err
		}
		pair.Identifier = pair.PriorIdentifier
		prior, err := e.findPatient(ctx, pair)
		if err != nil {
			return err
		}
		if err := e.checkIssuingFacility(prior); err != nil {
			return err
		}
		if err := e.mergePatientPair(ctx, survivor, prior); err != nil {
			return err
		}
	}
	return nil
}

func (e *movementEvaluation) mergePatientPair(ctx context.Context, survivor, prior *messagePatientState) (err error) {
	isAlias := prior.Patient != nil && !strings.EqualFold(prior.MRN, prior.mrn)
	switch {
	case isAlias && prior.Patient != survivor.Patient:
		return apperr.Conflict.New("hl7_mrn_taken", "record number {mrn:q} already belongs to patient {other_mrn:q}; merge that one if they are the same person", prior.mrn, prior.MRN)
	case isAlias, prior.Patient == nil:
	case survivor.Patient == nil || survivor.Patient == prior.Patient:
		survivor.Patient = prior.Patient
		err = e.wardTx.ChangeMRN(ctx, prior.Patient, survivor.mrn)
	default:
		if kept, vacated := survivor.CurrentLocation(), prior.CurrentLocation(); kept.Bed != "" && vacated.Bed != "" {
			e.ParkForReview("both records had a bed: the patient keeps bed %q on ward %q, and the devices fixed to bed %q on ward %q are no longer theirs; "+
				"check which they are in, then dismiss this message", kept.Bed, kept.WardID, vacated.Bed, vacated.WardID)
		}
		var at vitals.Time
		if at, err = e.resolveEffectiveTime([]*ward.Patient{survivor.Patient, prior.Patient}); err == nil {
			err = e.wardTx.MergePatients(ctx, survivor.Patient, prior.Patient, at)
		}
	}
	if err != nil {
		return err
	}
	if err := e.upsertPatient(ctx, survivor); err != nil || prior.Patient != nil {
		return err
	}
	return e.wardTx.AddMRNAlias(ctx, survivor.Patient, prior.mrn)
}
