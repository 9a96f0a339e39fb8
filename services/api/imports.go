package api

import (
	"bytes"
	"context"
	"fmt"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/patientimport"
	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/charset"
	"github.com/wardwire/wardwire/internal/platform/spreadsheet"
)

func (s *Server) addImportRoutes() {
	addJSONRoute(s, route{operationID: "import-devices", methodAndPath: "POST /fleet/import", requiredPermission: access.PermissionManageDevices, bodyLimitBytes: spreadsheet.MaxFileBytes,
		summary: "Register the devices in a CSV or xlsx file"}, s.importDevices)
	addJSONRoute(s, route{operationID: "import-patients", methodAndPath: "POST /patients/import", requiredPermission: access.PermissionChangePatients, bodyLimitBytes: spreadsheet.MaxFileBytes,
		summary: "Register and admit the patients in a CSV or xlsx file"}, s.importPatients)
}

// A spreadsheetUpload is the input of a route that imports a CSV or xlsx file.
type spreadsheetUpload struct {
	DryRun   bool   `query:"dry_run" doc:"Report what would happen, and change nothing."`
	Encoding string `query:"encoding" maxLength:"40" doc:"The WHATWG label of a CSV file's encoding, such as windows-1252 or gbk. A byte order mark overrides it. By default, UTF-8, or the site's default for a file that is not UTF-8."`
	RawBody  []byte `contentType:"application/octet-stream"`
}

// beginSpreadsheetImport returns the character encoding of the upload in, and waits until no other
// spreadsheet import is running. If err is nil, the caller must call release.
func (s *Server) beginSpreadsheetImport(ctx context.Context, in *spreadsheetUpload) (encoding charset.EncodingChoice, release func(), err error) {
	explicit, err := charset.Parse(in.Encoding)
	if err != nil {
		return charset.EncodingChoice{}, nil, apperr.Invalid.New("unknown_encoding", "{reason}", err)
	}
	release, err = s.readLimiter.acquireImportSlot(ctx)
	return charset.EncodingChoice{FileEncoding: explicit, SiteDefault: s.DefaultImportEncoding}, release, err
}

func (s *Server) importDevices(ctx context.Context, in *spreadsheetUpload) (fleet.ImportReport, error) {
	encoding, release, err := s.beginSpreadsheetImport(ctx, in)
	if err != nil {
		return fleet.ImportReport{}, err
	}
	defer release()
	report, err := s.Fleet.ImportDevices(ctx, bytes.NewReader(in.RawBody), encoding, s.resolveWardID, in.DryRun)
	setBatchAuditDetail(ctx, report.Rows, func(r fleet.ImportRow) fleet.ItemResult { return r.ItemResult })
	if in.DryRun {
		getRequestContext(ctx).auditEvent.Detail = "dry run"
	}
	return report, s.waitForFleetSync(ctx, err)
}

func (s *Server) importPatients(ctx context.Context, in *spreadsheetUpload) (patientimport.Report, error) {
	rc := getRequestContext(ctx)
	rc.disableTimeout()
	encoding, release, err := s.beginSpreadsheetImport(ctx, in)
	if err != nil {
		return patientimport.Report{}, err
	}
	defer release()
	importer := patientimport.Importer{WardService: s.Wards, ResolveWardID: s.resolveWardID, AuthorizeWard: rc.checkWardAccess, DryRun: in.DryRun, Encoding: encoding}
	report, err := importer.Import(ctx, bytes.NewReader(in.RawBody))
	for _, row := range report.Rows {
		rc.recordPatientAccess(row.PatientID)
	}
	rc.auditEvent.Detail = fmt.Sprintf("%d added", report.AddedPatientCount)
	if in.DryRun {
		rc.auditEvent.Detail = "dry run"
	}
	return report, s.waitForMonitorSync(ctx, err)
}

// resolveWardID returns the id of the ward that idOrName names, or "" unless exactly one ward
// matches.
func (s *Server) resolveWardID(idOrName string) string {
	if ids := s.Census.FindWardIDs(idOrName, idOrName); len(ids) == 1 {
		return ids[0]
	}
	return ""
}
