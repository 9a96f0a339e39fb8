package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/fleet"
)

type deviceImportCmd struct {
	File   string `arg:"" type:"existingfile" help:"A CSV or xlsx file with a column named id, and any of gateway, model, ward and label."`
	DryRun bool   `help:"Report the errors by row, and change nothing."`
	CSVEncodingFlag
	CredentialFlags
}

func (deviceImportCmd) Help() string {
	return "A bad row stops no other. Running it again adds no duplicates, and finishes a run that was cut short."
}

func (c deviceImportCmd) Run(ctx context.Context, api *apiSession) error {
	options := c.toIssuerOptions()
	options.DryRun = c.DryRun
	issuer, err := provision.NewIssuer(ctx, api.Client, options)
	if err != nil {
		return err
	}
	var imported fleet.ImportReport
	if err := api.uploadSpreadsheet(ctx, "/fleet/import", c.File, c.Encoding, c.DryRun, &imported); err != nil {
		return err
	}
	failRowsWithUnwritableFiles(issuer, imported.Rows)
	counts := map[fleet.BatchItemStatus]int{}
	for _, row := range imported.Rows {
		counts[row.Status]++
	}
	printIgnoredColumns(c.File, imported.IgnoredColumns)
	for _, ward := range imported.UnknownWards {
		fmt.Fprintf(os.Stderr, "There is no ward %q yet.\n", ward)
	}
	summary := jsonObject{"added": counts[fleet.ItemStatusDone], "existing": counts[fleet.ItemStatusUnchanged], "dry_run": c.DryRun}
	if c.DryRun {
		return api.printDeviceBatchResult(imported.Rows, summary, "Nothing was changed. Devices to add: {added}. Already registered: {existing}.")
	}
	summary["written"], err = issueRowCredentials(ctx, issuer, imported.Rows)
	if err != nil {
		return err
	}
	text := "Devices added: {added}. Already registered: {existing}."
	if c.Format != provision.FormatNone {
		summary["dir"] = c.Out
		text += " Given credentials in {dir}: {written}."
	}
	return api.printDeviceBatchResult(imported.Rows, summary, text)
}

// failRowsWithUnwritableFiles sets the status of each of rows to failed if issuer would be unable
// to write that device's credential files.
func failRowsWithUnwritableFiles(issuer *provision.CredentialIssuer, rows []fleet.ImportRow) {
	for i, row := range rows {
		if row.Status == fleet.ItemStatusFailed {
			continue
		}
		if err := issuer.CheckDeviceFiles(row.DeviceID, row.Status == fleet.ItemStatusDone, row.HasCertificate); err != nil {
			rows[i].Status = fleet.ItemStatusFailed
			rows[i].ErrorMessage = err.Error()
		}
	}
}

// issueRowCredentials issues credentials for each of rows that has not failed, and stores the
// outcome in the row. writtenCount is the number of devices whose files were written.
func issueRowCredentials(ctx context.Context, issuer *provision.CredentialIssuer, rows []fleet.ImportRow) (writtenCount int, err error) {
	var ids []string
	rowsByDevice := map[string]*fleet.ImportRow{}
	for i, row := range rows {
		if row.Status != fleet.ItemStatusFailed {
			ids = append(ids, row.DeviceID)
			rowsByDevice[row.DeviceID] = &rows[i]
		}
	}
	bar := progressbar.NewOptions(len(ids), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowCount(),
		progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(50*time.Millisecond),
		progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))))
	err = issuer.IssueDeviceCredentials(ctx, ids, func(r fleet.ItemResult) {
		rowsByDevice[r.DeviceID].ItemResult = r
		if r.Status == fleet.ItemStatusDone {
			writtenCount++
		}
		_ = bar.Add(1) // a progress bar error must not stop the work
	})
	return writtenCount, err
}
