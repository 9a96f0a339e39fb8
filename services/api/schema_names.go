package api

import (
	"cmp"
	"path"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/audit"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/domain/hl7log"
	"github.com/wardwire/wardwire/internal/domain/observations"
	"github.com/wardwire/wardwire/internal/domain/patientimport"
	"github.com/wardwire/wardwire/internal/domain/profile"
	"github.com/wardwire/wardwire/internal/domain/rejects"
	"github.com/wardwire/wardwire/internal/domain/scores"
	"github.com/wardwire/wardwire/internal/domain/strips"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/rpcapi/lookupapi"
	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
)

// getSchemaName returns the name of t's schema in the OpenAPI document. A type that
// schemaNameOverrides does not list is named after its Go type, or after hint if the type has no
// name. Another package's type has that package as a prefix, so fleet.Device is "FleetDevice". The
// name of listResponse[T] is "List" followed by the Go name of T.
func getSchemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name := strings.Replace(huma.DefaultSchemaNamer(t, hint), "ListResponse", "List", 1)
	if packageName := path.Base(t.PkgPath()); t.PkgPath() != "" && packageName != "api" {
		name = strings.ToUpper(packageName[:1]) + packageName[1:] + name
	}
	return cmp.Or(schemaNameOverrides[t], name)
}

// schemaNameOverrides holds the published schema names that differ from the default. Generated
// clients use them as type names, so a renamed or moved Go type needs a row here. The OpenAPI
// golden file test detects a missing row.
var schemaNameOverrides = map[reflect.Type]string{
	reflect.TypeFor[enrolmentTokenBatch]():            "EnrolmentOrdersBody",
	reflect.TypeFor[awayRequest]():                    "Absence",
	reflect.TypeFor[access.EmergencyAccess]():         "AccessEmergency",
	reflect.TypeFor[alerts.AwayStatus]():              "AlertsAway",
	reflect.TypeFor[alerts.MeasureLimits]():           "AlertsBounds",
	reflect.TypeFor[alerts.Params]():                  "AlertParams",
	reflect.TypeFor[alerts.Thresholds]():              "AlertsRange",
	reflect.TypeFor[alerts.ReminderDelays]():          "AlertsReminders",
	reflect.TypeFor[audit.VerifyReport]():             "AuditReport",
	reflect.TypeFor[certificateBatchRequest]():        "CertificateOrders",
	reflect.TypeFor[correctLinkRequest]():             "Correction",
	reflect.TypeFor[pageCursor]():                     "Cursor",
	reflect.TypeFor[devicePatch]():                    "DeviceChange",
	reflect.TypeFor[addDisplayRequest]():              "DisplayRequest",
	reflect.TypeFor[dueObservation]():                 "DueRound",
	reflect.TypeFor[mergePatientRequest]():            "Duplicate",
	reflect.TypeFor[emergencyAccessRequest]():         "EmergencyRequest",
	reflect.TypeFor[hl7log.Feed]():                    "ExchangeFeed",
	reflect.TypeFor[hl7log.Summary]():                 "ExchangeSummary",
	reflect.TypeFor[fleet.DeviceDetails]():            "FleetDetails",
	reflect.TypeFor[fleet.ImportReport]():             "FleetImport",
	reflect.TypeFor[fleet.IssuedCertificate]():        "FleetIssued",
	reflect.TypeFor[fleet.CertificateRequest]():       "FleetOrder",
	reflect.TypeFor[fleet.ItemResult]():               "FleetResult",
	reflect.TypeFor[fleet.ImportRow]():                "FleetRow",
	reflect.TypeFor[fleet.EnrolmentToken]():           "FleetToken",
	reflect.TypeFor[hl7MessageView]():                 "Hl7Message",
	reflect.TypeFor[optionalTime]():                   "Instant",
	reflect.TypeFor[profile.Profile]():                "IntakeProfile",
	reflect.TypeFor[profile.Route]():                  "IntakeRoute",
	reflect.TypeFor[joinTokenRequest]():               "JoinRequest",
	reflect.TypeFor[optionalNumber]():                 "Level",
	reflect.TypeFor[signInLinkRequest]():              "LinkRequest",
	reflect.TypeFor[listResponse[dueObservation]]():   "ListDueRound",
	reflect.TypeFor[listResponse[fleet.ItemResult]](): "ListResult",
	reflect.TypeFor[monitorapi.Heartbeat]():           "LiveHeartbeat",
	reflect.TypeFor[monitorapi.PatientIdentity]():     "LiveIdentity",
	reflect.TypeFor[monitorapi.SparklinePoint]():      "LivePoint",
	reflect.TypeFor[monitorapi.ReadingUpdate]():       "LiveReading",
	reflect.TypeFor[monitorapi.ScoreUpdate]():         "LiveScore",
	reflect.TypeFor[monitorapi.BoardSnapshot]():       "LiveSnapshot",
	reflect.TypeFor[monitorapi.Tile]():                "LiveTile",
	reflect.TypeFor[monitorapi.TileValue]():           "LiveValue",
	reflect.TypeFor[addLinkRequest]():                 "NewLink",
	reflect.TypeFor[resetPasswordRequest]():           "NewPassword",
	reflect.TypeFor[addPatientRequest]():              "NewPatient",
	reflect.TypeFor[addUserRequest]():                 "NewUser",
	reflect.TypeFor[scores.ParameterScore]():          "News2Part",
	reflect.TypeFor[scores.Score]():                   "News2Score",
	reflect.TypeFor[pairDisplayRequest]():             "PairRequest",
	reflect.TypeFor[changePasswordRequest]():          "PasswordChange",
	reflect.TypeFor[patientimport.RowResult]():        "PatientlistEntry",
	reflect.TypeFor[patientimport.Report]():           "PatientlistReport",
	reflect.TypeFor[placementRequest]():               "Placement",
	reflect.TypeFor[previewResult]():                  "Preview",
	reflect.TypeFor[previewReading]():                 "ReadingOutline",
	reflect.TypeFor[rejects.ReplayReport]():           "RejectsReport",
	reflect.TypeFor[rejects.Usage]():                  "RejectsTally",
	reflect.TypeFor[revocationResult]():               "Revocation",
	reflect.TypeFor[observations.Findings]():          "RoundsFindings",
	reflect.TypeFor[observations.Round]():             "RoundsRound",
	reflect.TypeFor[lookupapi.IndexStatus]():          "SearchIndexStatus",
	reflect.TypeFor[stayLimitsRequest]():              "StayLimits",
	reflect.TypeFor[strips.Strip]():                   "SavedStrip",
	reflect.TypeFor[addTokenRequest]():                "TokenRequest",
	reflect.TypeFor[unparkResult]():                   "Unparked",
	reflect.TypeFor[fieldError]():                     "V2ErrorDetail",
	reflect.TypeFor[problemDocument]():                "V2ErrorModel",
	reflect.TypeFor[auditVerifyRequest]():             "Verification",
	reflect.TypeFor[ward.Demographics]():              "WardDetails",
	reflect.TypeFor[ward.FixedDevice]():               "WardFixture",
	reflect.TypeFor[updateWardRequest]():              "WardLayout",
	reflect.TypeFor[wardLimitsRequest]():              "WardLimits",
	reflect.TypeFor[ward.Ward]():                      "Ward",
	reflect.TypeFor[EventTime]():                      "When",
}
