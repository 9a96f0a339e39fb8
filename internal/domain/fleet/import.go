package fleet

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/width"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/internal/platform/spreadsheet"
)

var importColumns = []spreadsheet.Column{
	{Name: "id", Aliases: []string{"device", "device id"}, Required: true},
	{Name: "gateway", Aliases: []string{"gateway id"}},
	{Name: "model", Aliases: []string{"device model"}},
	{Name: "ward", Aliases: []string{"home ward"}},
	{Name: "label", Aliases: []string{"name", "device name", "description"}},
}

// ImportRow is the result of importing one row of a spreadsheet.
type ImportRow struct {
	LineNumber int `json:"line" doc:"As the spreadsheet numbers it."`
	ItemResult
	Label          string `json:"label,omitempty" doc:"As it was read, by which to check the encoding."`
	HasCertificate bool   `json:"certified,omitempty" doc:"The device already has a certificate that is not revoked."`
}

// ImportReport is the result of importing a spreadsheet of devices.
type ImportReport struct {
	Rows           []ImportRow `json:"rows" nullable:"false"`
	IgnoredColumns []string    `json:"ignored_columns,omitempty" doc:"Headings that mean nothing here."`
	UnknownWards   []string    `json:"unknown_wards,omitempty" doc:"Wards that do not exist yet. They are kept as written."`
}

// ImportDevices adds the devices listed in file, which is CSV or xlsx, as AddDevices does.
// findWardID maps a ward cell's text to a ward id, or to "" if there is no such ward.
func (f *Fleet) ImportDevices(ctx context.Context, file io.Reader, encoding charset.EncodingChoice, findWardID func(string) string, dryRun bool) (ImportReport, error) {
	table, err := spreadsheet.Read(file, encoding, importColumns...)
	if err != nil {
		return ImportReport{}, err
	}
	if len(table.Rows) == 0 {
		return ImportReport{}, apperr.Invalid.New("device_list_empty", "the file has no rows below its headings")
	}
	if len(table.Rows) > MaxDevicesPerBatch {
		return ImportReport{}, apperr.Invalid.New("device_list_too_long", "the file lists {count} devices; split it into files of at most {max}", len(table.Rows), MaxDevicesPerBatch)
	}
	report := ImportReport{Rows: make([]ImportRow, len(table.Rows)), IgnoredColumns: table.IgnoredHeadings}
	var items []DeviceDetails
	var rowOf []int
	wards := map[string]string{"": ""}
	for i, row := range table.Rows {
		d, err := parseDeviceDetailsRow(row)
		report.Rows[i] = ImportRow{LineNumber: row.LineNumber, Label: d.Label, ItemResult: ItemResult{DeviceID: row.GetText("id")}}
		if err != nil {
			_ = report.Rows[i].recordOutcome(ItemStatusFailed, err) // returns nil, since a cell's error is user-facing
			continue
		}
		if _, seen := wards[d.HomeWardID]; !seen {
			id := cmp.Or(findWardID(d.HomeWardID), findWardID(width.Fold.String(d.HomeWardID)))
			wards[d.HomeWardID] = cmp.Or(id, d.HomeWardID)
			if id == "" {
				report.UnknownWards = append(report.UnknownWards, d.HomeWardID)
			}
		}
		d.HomeWardID = wards[d.HomeWardID]
		items, rowOf = append(items, d), append(rowOf, i)
	}
	results, err := f.AddDevices(ctx, items, dryRun)
	var existing []string
	rowsByDevice := map[string]*ImportRow{}
	for n, result := range results {
		row := &report.Rows[rowOf[n]]
		row.ItemResult = result
		if result.Status == ItemStatusUnchanged {
			existing = append(existing, row.DeviceID)
			rowsByDevice[row.DeviceID] = row
		}
	}
	if err != nil {
		return report, err
	}
	for chunk := range slices.Chunk(existing, maxItemsPerCommit) {
		found, err := deviceRecords.GetMany(ctx, f.db, chunk...)
		if err != nil {
			return report, err
		}
		for _, d := range found {
			rowsByDevice[d.ID].HasCertificate = d.CertExpiresAt != 0
		}
	}
	return report, nil
}

func parseDeviceDetailsRow(row spreadsheet.Row) (DeviceDetails, error) {
	// Normalize Unicode and whitespace, so that cells that look identical compare equal even if one
	// contains a line break.
	normalizeCell := func(column string) string {
		return norm.NFC.String(strings.Join(strings.Fields(row.GetText(column)), " "))
	}
	id, idErr := row.ParseIdentifier("id")
	gateway, gatewayErr := row.ParseIdentifier("gateway")
	return DeviceDetails{ID: id, GatewayID: gateway, ModelID: row.GetText("model"), HomeWardID: normalizeCell("ward"), Label: normalizeCell("label")}, cmp.Or(idErr, gatewayErr)
}
