package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/patientimport"
	"github.com/wardwire/wardwire/internal/domain/ward"
)

type patientCmd struct {
	APIFlags
	Add       patientAddCmd        `cmd:"" help:"Register a patient, admit them and link their devices."`
	List      patientListCmd       `cmd:"" help:"List or search patients."`
	Import    patientImportCmd     `cmd:"" help:"Register and admit the patients in a spreadsheet."`
	Link      patientLinkDeviceCmd `cmd:"" help:"Give a patient a device's readings, from now."`
	Discharge patientDischargeCmd  `cmd:"" help:"End a patient's stay, and their links."`
}

type patientAddCmd struct {
	MRN        string   `arg:"" name:"mrn" help:"The medical record number."`
	FamilyName string   `help:"The family name."`
	GivenName  string   `help:"The given name."`
	BirthDate  string   `placeholder:"1954-03-27" help:"The date of birth."`
	Ward       string   `env:"-" help:"The ward to admit them to."`
	Bed        string   `env:"-" help:"Their bed."`
	NewWard    bool     `help:"Create the ward if there is none with that id."`
	Device     []string `env:"-" help:"Devices to link, from now."`
}

func (c patientAddCmd) Run(ctx context.Context, api *apiSession) error {
	if c.NewWard {
		err := api.Do(ctx, http.MethodPost, "/wards", ward.Ward{ID: c.Ward}, nil)
		if err != nil && apiclient.GetStatusCode(err) != http.StatusConflict {
			return err
		}
	}
	var patient jsonObject
	err := api.Do(ctx, http.MethodPost, "/patients", jsonObject{
		"mrn": c.MRN, "family_name": c.FamilyName, "given_name": c.GivenName, "birth_date": c.BirthDate,
		"ward": c.Ward, "bed": c.Bed,
	}, &patient)
	if err != nil {
		return err
	}
	id, text := formatValueForTerminal(patient["id"]), "Added {who}, as patient {id}."
	for _, device := range c.Device {
		if err := api.Do(ctx, http.MethodPost, apiclient.FormatPath("/patients/%s/links", id), jsonObject{"device": device}, nil); err != nil {
			return fmt.Errorf("added patient %s, but %s is not linked; fix this and use `wardwire patient link`: %w", id, device, err)
		}
		text += " Linked " + device + "."
	}
	return api.printResultWithPatient(patient, patient, text)
}

// printResultWithPatient prints response as printResult does, with {who} in textTemplate replaced
// by the name, record number and location of patient, so that the user notices a wrong patient id.
func (r *apiSession) printResultWithPatient(patient, response jsonObject, textTemplate string) error {
	if !r.isJSONOutput {
		var details []string
		for _, field := range [][2]string{{"", "family_name"}, {"", "given_name"}, {"record ", "mrn"}, {"born ", "birth_date"}, {"ward ", "ward"}, {"bed ", "bed"}} {
			if value, _ := patient[field[1]].(string); value != "" {
				details = append(details, field[0]+value)
			}
		}
		response["who"] = strings.Join(details, ", ")
	}
	return r.printResult(response, textTemplate)
}

type patientListCmd struct {
	Query string `arg:"" optional:"" help:"A name, record number, birth date, ward, bed or device."`
	ListLimitFlag
}

func (c patientListCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printLimitedList(ctx, "/patients", buildQueryValues(map[string]string{"q": c.Query}), c.Limit,
		"id", "mrn", "family_name", "given_name", "birth_date", "ward", "bed")
}

type patientLinkDeviceCmd struct {
	Patient string `arg:"" help:"The patient's id."`
	Device  string `arg:"" help:"The device's id."`
}

func (c patientLinkDeviceCmd) Run(ctx context.Context, api *apiSession) error {
	var patient, link jsonObject
	if err := api.Do(ctx, http.MethodGet, apiclient.FormatPath("/patients/%s", c.Patient), nil, &patient); err != nil {
		return err
	}
	if err := api.Do(ctx, http.MethodPost, apiclient.FormatPath("/patients/%s/links", c.Patient), jsonObject{"device": c.Device}, &link); err != nil {
		return err
	}
	return api.printResultWithPatient(patient, link, "Linked {device} to {who}, from {from}.")
}

type patientDischargeCmd struct {
	Patient string `arg:"" help:"The patient's id."`
}

func (c patientDischargeCmd) Run(ctx context.Context, api *apiSession) error {
	var patient jsonObject
	if err := api.Do(ctx, http.MethodPost, apiclient.FormatPath("/patients/%s/discharge", c.Patient), nil, &patient); err != nil {
		return err
	}
	return api.printResultWithPatient(patient, patient, "Discharged {who}.")
}

type patientImportCmd struct {
	File   string `arg:"" type:"existingfile" help:"A CSV or xlsx file with a column named mrn, and any of family name, given name, birth date, ward and bed."`
	DryRun bool   `help:"Report the errors by row, and change nothing."`
	CSVEncodingFlag
}

func (patientImportCmd) Help() string {
	return "A bad row stops no other. Running it again adds no duplicates, and moves no one."
}

func (c patientImportCmd) Run(ctx context.Context, api *apiSession) error {
	var report patientimport.Report
	if err := api.uploadSpreadsheet(ctx, "/patients/import", c.File, c.Encoding, c.DryRun, &report); err != nil {
		return err
	}
	printIgnoredColumns(c.File, report.IgnoredColumns)
	for _, row := range report.Rows {
		if row.StatusDetail != "" {
			fmt.Fprintf(os.Stderr, "row %d: %s\n", row.LineNumber, formatValueForTerminal(row.StatusDetail))
		}
	}
	text := "Patients added: {added}. Already on record: {existing}."
	if c.DryRun {
		text = "Nothing was changed. Patients to add: {added}. Already on record: {existing}."
	}
	err := api.printResult(jsonObject{"added": report.AddedPatientCount, "existing": report.ExistingPatientCount, "failed": report.FailedRowCount, "rows": report.Rows, "dry_run": c.DryRun}, text)
	if err == nil && report.FailedRowCount > 0 {
		err = fmt.Errorf("rows with errors: %d; fix them, and run the command again", report.FailedRowCount)
	}
	return err
}
