// Package patientimport registers and admits the patients listed in a spreadsheet.
package patientimport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/text/width"

	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/internal/platform/spreadsheet"
	"github.com/wardwire/wardwire/internal/vitals"
)

const maxRowsPerFile = 50_000

var patientColumns = []spreadsheet.Column{
	{Name: "mrn", Aliases: []string{"record number", "medical record number", "hospital number", "patient number"}},
	{Name: "id", Aliases: []string{"patient id"}}, // used as the record number if there is no mrn column
	{Name: "family_name", Aliases: []string{"surname", "last name", "family", "last"}},
	{Name: "given_name", Aliases: []string{"given names", "first name", "forename", "forenames", "given", "first"}},
	{Name: "name", Aliases: []string{"patient name", "full name"}},
	{Name: "birth_date", Aliases: []string{"date of birth", "dob", "born"}},
	{Name: "ward", Aliases: []string{"ward id"}},
	{Name: "bed", Aliases: []string{"bed number"}},
}

// A RowResult is the outcome of importing one row.
type RowResult struct {
	LineNumber   int           `json:"line" doc:"As the spreadsheet numbers it."`
	Status       string        `json:"status" enum:"added,existing,failed"`
	StatusDetail string        `json:"note,omitempty" doc:"Why it failed, or what of it was not applied."`
	ErrorCode    string        `json:"code,omitempty" doc:"The error code of a row that failed."`
	ErrorParams  apperr.Params `json:"params,omitempty" doc:"The parameters of that code."`
	ward.Demographics
	ward.Location
	PatientID string `json:"patient,omitempty" doc:"Absent if the row failed, or the patient is yet to be added."`
}

// A Report is the outcome of importing a spreadsheet.
type Report struct {
	AddedPatientCount    int         `json:"added"`
	ExistingPatientCount int         `json:"existing"`
	FailedRowCount       int         `json:"failed"`
	Rows                 []RowResult `json:"rows" nullable:"false"`
	IgnoredColumns       []string    `json:"ignored_columns,omitempty" doc:"Headings that mean nothing here."`
}

// An Importer imports patient spreadsheets with one caller's permissions.
type Importer struct {
	WardService   *ward.Service
	ResolveWardID func(text string) string // maps a cell's text to a ward id, or ""
	AuthorizeWard func(ward string) error  // fails for a ward that the caller may not access
	DryRun        bool

	Encoding charset.EncodingChoice
}

// Import imports each row of file independently, so an invalid row does not stop the others. Import
// never changes demographics, and admits only patients who have never had a stay, so an outdated
// list cannot move or readmit anyone. After an error the report holds the rows processed so far.
func (im Importer) Import(ctx context.Context, file io.Reader) (Report, error) {
	table, err := spreadsheet.Read(file, im.Encoding, patientColumns...)
	if err != nil {
		return Report{}, err
	}
	mrnColumn := "mrn"
	if !table.HasColumn(mrnColumn) {
		mrnColumn = "id"
	}
	switch {
	case !table.HasColumn(mrnColumn):
		return Report{}, apperr.Invalid.New("mrn_column_missing", "the header lacks a column of record numbers; head it mrn")
	case len(table.Rows) == 0:
		return Report{}, apperr.Invalid.New("patient_list_empty", "the file has a header, and no patients")
	case len(table.Rows) > maxRowsPerFile:
		return Report{}, apperr.Invalid.New("patient_list_too_long", "the file lists {count} patients; split it into files of at most {max}", len(table.Rows), maxRowsPerFile)
	}
	report, earlier := Report{IgnoredColumns: table.IgnoredHeadings}, lineNumbersByMRNOrBed{}
	for _, row := range table.Rows {
		result := RowResult{LineNumber: row.LineNumber}
		err := im.parseRow(row, mrnColumn, &result)
		if err == nil {
			err = earlier.checkDuplicates(result)
		}
		if err == nil {
			err = im.importRow(ctx, &result)
		}
		if rowErr, ok := errors.AsType[*apperr.Error](err); ok {
			result.Status = "failed"
			result.PatientID = ""
			result.StatusDetail = strings.TrimPrefix(rowErr.Message, fmt.Sprintf("line %d: ", row.LineNumber))
			result.ErrorCode = rowErr.Code
			result.ErrorParams = rowErr.Params
			report.FailedRowCount++
		} else if err != nil {
			return report, err
		} else if earlier.add(result); result.Status == "added" {
			report.AddedPatientCount++
		} else {
			report.ExistingPatientCount++
		}
		report.Rows = append(report.Rows, result)
	}
	return report, nil
}

func (im Importer) parseRow(row spreadsheet.Row, mrnColumn string, result *RowResult) error {
	mrn, mrnErr := row.ParseIdentifier(mrnColumn)
	bed, bedErr := row.ParseIdentifier("bed")
	result.MRN = width.Fold.String(mrn)
	result.Bed = width.Fold.String(bed)
	result.FamilyName = row.GetText("family_name")
	result.GivenName = row.GetText("given_name")
	switch {
	case result.FamilyName == "" && result.GivenName != "":
		result.FamilyName = row.GetText("name")
	case result.FamilyName == "":
		// A name is split at its comma. A name with no comma cannot be split reliably, so the whole
		// name becomes the family name.
		family, given, _ := strings.Cut(row.GetText("name"), ",")
		result.FamilyName = strings.TrimSpace(family)
		result.GivenName = strings.TrimSpace(given)
	case result.GivenName == "":
		result.GivenName = row.GetText("name")
	}
	if err := cmp.Or(mrnErr, bedErr); err != nil {
		return err
	}
	if result.FamilyName+result.GivenName+row.GetText("birth_date") == "" {
		return row.WrapErrorWithLine(apperr.Invalid.New("row_identity_missing", "a record number alone does not say who this is; add a name or a birth date"))
	}
	if row.GetText("birth_date") != "" {
		born, err := row.ParseDate("birth_date")
		if err != nil {
			return err
		}
		result.BirthDate = born.Format(time.DateOnly)
	}
	if named := row.GetText("ward"); named != "" {
		result.WardID = cmp.Or(im.ResolveWardID(named), im.ResolveWardID(width.Fold.String(named)))
		if result.WardID == "" {
			return row.WrapCellError("ward", apperr.Invalid.New("cell_ward_unknown", "is not the id or name of one ward; create it first"))
		}
	} else if result.Bed != "" {
		return row.WrapCellError("bed", apperr.Invalid.New("cell_bed_needs_ward", "needs a ward"))
	}
	return im.AuthorizeWard(result.WardID)
}

var errSkipCommit = errors.New("nothing is to be written")

func (im Importer) importRow(ctx context.Context, result *RowResult) error {
	err := im.WardService.Update(ctx, func(c *ward.Transaction) error {
		result.Status = "added"
		result.PatientID = ""
		result.StatusDetail = ""
		p, err := c.FindPatientByMRN(ctx, result.MRN)
		switch {
		case err != nil:
		case p == nil:
			p, err = c.RegisterPatient(ctx, result.Demographics)
		default:
			err = im.checkExistingPatient(*p, result)
		}
		if err == nil && result.WardID != "" {
			err = c.Admit(ctx, p, result.Location, vitals.Now())
		}
		if err != nil || im.DryRun {
			return cmp.Or(err, errSkipCommit)
		}
		result.PatientID = p.ID
		return nil
	})
	if errors.Is(err, errSkipCommit) {
		return nil
	}
	return err
}

// checkExistingPatient compares the row in result with the registered patient p. It returns nil
// only if p should be admitted, and errSkipCommit if there is nothing to change.
func (im Importer) checkExistingPatient(p ward.Patient, result *RowResult) error {
	if im.AuthorizeWard(p.LastWardID()) != nil {
		return apperr.Forbidden.New("mrn_not_on_your_wards", "record number {mrn:q} belongs to a patient who is not on your wards", result.MRN)
	}
	differs := func(listed, recorded string) bool { return listed != "" && !strings.EqualFold(listed, recorded) }
	if differs(result.FamilyName, p.FamilyName) || differs(result.GivenName, p.GivenName) || differs(result.BirthDate, p.BirthDate) {
		return apperr.Conflict.New("mrn_identity_mismatch", "record number {mrn:q} is on record with another name or birth date; check both", result.MRN)
	}
	result.PatientID = p.ID
	if len(p.Stays) == 0 && result.WardID != "" {
		return nil
	}
	result.Status = "existing"
	if differs(result.WardID, p.CurrentLocation().WardID) || differs(result.Bed, p.CurrentLocation().Bed) {
		result.StatusDetail = "the patient has been moved or discharged, and was left as they are"
	}
	return errSkipCommit
}

// lineNumbersByMRNOrBed maps each record number and each bed to the spreadsheet line that lists it.
// The map lets a dry run, which writes nothing, find the same duplicates as a real import.
type lineNumbersByMRNOrBed map[mrnOrBedKey]int

// mrnOrBedKey is a record number, or a bed with its ward.
type mrnOrBedKey struct{ mrn, bed, ward string }

func (result RowResult) listMRNAndBedKeys() []mrnOrBedKey {
	keys := []mrnOrBedKey{{mrn: strings.ToUpper(result.MRN)}}
	if result.Bed != "" && result.StatusDetail == "" {
		keys = append(keys, mrnOrBedKey{bed: strings.ToUpper(result.Bed), ward: result.WardID})
	}
	return keys
}

func (c lineNumbersByMRNOrBed) checkDuplicates(result RowResult) error {
	for _, key := range result.listMRNAndBedKeys() {
		if line := c[key]; line != 0 && key.bed == "" {
			return apperr.Invalid.New("duplicate_mrn", "record number {mrn:q} is also in row {row}", key.mrn, line)
		} else if line != 0 {
			return apperr.Invalid.New("duplicate_bed", "bed {bed:q} on ward {ward:q} is also in row {row}", key.bed, key.ward, line)
		}
	}
	return nil
}

func (c lineNumbersByMRNOrBed) add(result RowResult) {
	for _, key := range result.listMRNAndBedKeys() {
		c[key] = result.LineNumber
	}
}
