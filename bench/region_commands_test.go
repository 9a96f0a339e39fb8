package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/test/sitetest"
)

// helpCommandLinePattern matches a line of the command list that --help prints, and captures the
// command's name.
var helpCommandLinePattern = regexp.MustCompile(`(?m)^  ([a-z]+(?: [a-z]+)*)(?: [<\[-].*| {2,}.*|)$`)

// listCLICommands returns every leaf command at or below commandPath, parsed from the output of
// wardwire --help.
func (r *multiWardSiteFixture) listCLICommands(commandPath ...string) (leafCommands []string) {
	_, listed, _ := strings.Cut(r.MustRunCommand(append(commandPath, "--help")...), "\nCommands:\n")
	for _, entry := range helpCommandLinePattern.FindAllStringSubmatch(listed, -1) {
		subcommand := strings.Fields(entry[1])
		leafCommands = append(leafCommands, r.listCLICommands(append(slices.Clone(commandPath), subcommand[len(subcommand)-1])...)...)
	}
	if leafCommands == nil {
		return []string{"wardwire " + strings.Join(commandPath, " ")}
	}
	return leafCommands
}

// measureCLICommand runs the wardwire subcommand named by command with args, records the duration,
// and returns the trimmed output.
func (r *multiWardSiteFixture) measureCLICommand(command string, args ...string) (output string) {
	r.recordActionTiming("wardwire "+command, func() { output = r.MustRunCommand(append(strings.Fields(command), args...)...) })
	return strings.TrimSpace(output)
}

// measureCLICommandAndGetField runs command with args and --json, records the duration, and returns
// the string jsonField of the output.
func (r *multiWardSiteFixture) measureCLICommandAndGetField(jsonField, command string, args ...string) string {
	var result jsonObject
	r.RequireNoError(json.Unmarshal([]byte(r.measureCLICommand(command, append(args, "--json")...)), &result))
	return result[jsonField].(string)
}

func (r *multiWardSiteFixture) measureAllCLICommands() {
	name, dir := newRandomName(), r.T.TempDir()
	file := func(contents string) string {
		path := filepath.Join(dir, newRandomName())
		r.RequireNoError(os.WriteFile(path, []byte(contents), 0o600))
		return path
	}
	for _, command := range []string{
		"version", "health", "unpark", "audit list", "ca list", "ca bundle",
		"display list", "measure list", "model list", "token list", "user list", "ward list",
	} {
		r.measureCLICommand(command)
	}
	r.recordActionTiming("wardwire reindex", func() { _, _ = r.RunCommand("reindex") }) // fails, since there is no OpenSearch
	r.measureCLICommand("join site", r.DeviceHTTPSAddr, r.measureCLICommand("join token"), "--data", filepath.Join(dir, "joined"))
	r.measureCLICommand("sim", "--hub", r.MQTTAddr, "--beds", "1", "--duration", "100ms")

	r.measureCLICommand("device add", name, "--gateway", sharedGatewayDeviceID, "--out", dir)
	r.measureCLICommand("device import", file("id\n"+name+"-2\n"), "--out", dir)
	r.measureCLICommand("device set", name, "--label", "A benchmark")
	r.measureCLICommand("device renew", name, "--out", filepath.Join(dir, "renewed"))
	r.publishInvalidMessage(name)
	for _, command := range []string{"device show", "device certificates", "device token", "rejects list", "rejects preview", "rejects replay"} {
		r.measureCLICommand(command, name)
	}
	r.measureCLICommand("intervals", "--device", name, "heart_rate=30s")
	r.measureCLICommand("measure set", "tcpco2", "--unit", "kPa", "--min", "0", "--max", "20")
	for _, command := range []string{"model set", "model show", "model delete"} {
		r.measureCLICommand(command, name)
	}

	r.measureCLICommand("ward add", name)
	patient := r.measureCLICommandAndGetField("id", "patient add", name, "--ward", name, "--bed", "1")
	r.measureCLICommand("patient list", firstGeneratedPatient.MRN)
	r.measureCLICommand("patient link", patient, name)
	r.measureCLICommand("patient discharge", patient)
	r.measureCLICommand("patient import", file("mrn,family name\n"+name+"-2,Okafor\n"))

	hospital := certstest.NewHospitalCA(r.T)
	admitted := r.measureCLICommandAndGetField("id", "ca admit", file(string(hospital.Chain[:1].PEM())))
	r.measureCLICommand("device register", name, file(string(hospital.IssueCertificate(r.T, name).Chain[:1].PEM())))
	r.measureCLICommand("device revoke", name)
	r.measureCLICommand("device reinstate", name)
	r.measureCLICommand("ca retire", admitted, "--force")
	r.measureCLICommand("ca replace")
	r.retireReplacedCAs()

	r.measureCLICommand("user add", name, "--role", "engineer")
	r.measureCLICommand("user set", name, "--name", "Ada")
	for _, command := range []string{"user disable", "user enable", "user link", "token add", "token revoke"} {
		r.measureCLICommand(command, name)
	}
	r.recordActionTiming("wardwire user password", func() {
		command := exec.Command(sitetest.BuildBinary(r.T), "user", "password", name, "--url", r.BaseURL, "--data", r.DataDirectory)
		command.Stdin = strings.NewReader(testPassword)
		r.RequireNoError(command.Run())
	})
	r.measureCLICommand("display add", name, "--ward", firstWardID)
	r.measureCLICommand("display revoke", name)
}

// timeSiteWideOperations records the duration of one run of each operation that reads all devices
// or the whole audit log.
func (r *multiWardSiteFixture) timeSiteWideOperations() {
	r.measureCLICommand("device list")
	r.measureCLICommand("audit verify")
	r.operationTimings[r.routesByOperationID["verify-audit"].String()] = r.operationTimings["wardwire audit verify"] // the command makes only that request
	unused := r.timeAPIOperation("admit-authority", jsonObject{"certificate": string(certstest.NewHospitalCA(r.T).Chain[:1].PEM())}).getStringField("id")
	r.timeAPIOperation("retire-authority", unused, rowLabel("unforced"))
}

func (r *multiWardSiteFixture) timeBackupAndRestore() {
	file := filepath.Join(r.T.TempDir(), "site.backup")
	r.measureCLICommand("backup", file)
	r.operationTimings[r.routesByOperationID["take-backup"].String()] = r.operationTimings["wardwire backup"]
	r.measureCLICommand("restore", file, "--data", r.T.TempDir())
}

// timeDashboardPages measures how long each dashboard page takes to show its data to an admin.
func (r *multiWardSiteFixture) timeDashboardPages() {
	pages := strings.Fields(`/wards /wards/` + firstWardID + ` /admit /questions /interfaces
		/patients /patients/due /patients/unclaimed /patients/limits /patients/import /patients/` + firstGeneratedPatient.ID + `
		/devices /devices/all/import /devices/all/models /devices/all/settings /devices/` + firstDeviceID + `
		/admin/users /admin/wards /admin/displays /admin/tokens /admin/audit`)
	node := exec.Command("node", append([]string{"pages.mjs", r.BaseURL}, pages...)...)
	node.Env = append(os.Environ(), "SITE_PROGRAM="+sitetest.BuildBinary(r.T), "SITE_SESSION="+r.AddUser(newRandomName(), "admin").BearerToken)
	node.Stderr = os.Stderr
	output, err := node.Output()
	if err != nil {
		r.T.Fatalf("the pages need Node, Chromium, and `npm ci` in dashboard: %v", err)
	}
	for line := range strings.Lines(string(output)) {
		var page string
		var elapsedMillis float64
		_, err := fmt.Sscan(line, &page, &elapsedMillis)
		r.RequireNoError(err)
		r.recordTiming("page "+page, elapsedMillis)
	}
}
