package acceptance

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const moduleImportPathPrefix = "github.com/wardwire/wardwire/"

// importLayers lists the directories of each layer, from the top. A package may import its own
// layer and those below it.
var importLayers = [][]string{
	{"test", "bench", "examples"},
	{"cmd"},
	{"internal/app", "internal/cli"},
	{"hub", "bridge", "services", "dashboard"},
	{"internal/rpcapi", "internal/backup"},
	{"internal/domain", "certs"},
	{"internal/pipeline"},
	{"device"},
	{"internal/platform"},
	{"internal/vitals"},
}

var queueAndStoreBackEndPackages = []string{
	"internal/platform/queue/embedded", "internal/platform/queue/rabbit",
	"internal/platform/store/sqlite", "internal/platform/store/mongo",
}

func isInDirectory(packagePath, directory string) bool {
	return strings.HasPrefix(packagePath+"/", directory+"/")
}

// findLayerIndex returns the index in importLayers of packagePath, or -1. A package whose name ends
// in "test" supports tests, and is in the top layer wherever its directory is.
func findLayerIndex(packagePath string) int {
	if strings.HasSuffix(packagePath, "test") {
		return 0
	}
	return slices.IndexFunc(importLayers, func(directories []string) bool {
		return slices.ContainsFunc(directories, func(directory string) bool { return isInDirectory(packagePath, directory) })
	})
}

// getServerRoleDirectory returns the directory of the server role (hub, bridge, dashboard or a service)
// that packagePath is part of, or "".
func getServerRoleDirectory(packagePath string) string {
	elements := strings.Split(packagePath, "/")
	switch elements[0] {
	case "hub", "bridge", "dashboard":
		return elements[0]
	case "services":
		return elements[0] + "/" + elements[1]
	}
	return ""
}

// findViolatedImportRule returns the rule that forbids importer to import imported, or "".
// Both are paths within the module.
func findViolatedImportRule(importer, imported string) string {
	importerRole := getServerRoleDirectory(importer)
	importedRole := getServerRoleDirectory(imported)
	switch {
	case findLayerIndex(importer) == 0:
		return ""
	case findLayerIndex(imported) < findLayerIndex(importer):
		return "imports point down"
	case importedRole != "" && importedRole != importerRole && importer != "internal/app":
		return "only internal/app imports a role"
	case slices.Contains(queueAndStoreBackEndPackages, imported) && importer != "internal/app":
		return "only internal/app selects a back end"
	case imported == "device" && findLayerIndex(importer) > findLayerIndex("internal/cli"):
		return "the server does not depend on the device client"
	}
	return ""
}

// formatModulePackagesWithGoList returns one line for each package of the module, formatted by go list's template.
func formatModulePackagesWithGoList(t *testing.T, template string) []string {
	command := exec.Command("go", "list", "-f", template, "./...")
	command.Dir = testenv.FindRepositoryRoot(t)
	output, err := command.Output()
	must.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

func TestLayers_ImportsFollowTheOrder(t *testing.T) {
	for _, line := range formatModulePackagesWithGoList(t, `{{.ImportPath}} {{join .Imports " "}}`) {
		paths := strings.Fields(line)
		importer := strings.TrimPrefix(paths[0], moduleImportPathPrefix)
		if findLayerIndex(importer) < 0 {
			t.Errorf("%s is in no layer", importer)
		}
		for _, importPath := range paths[1:] {
			violation := ""
			if imported, isInModule := strings.CutPrefix(importPath, moduleImportPathPrefix); isInModule {
				violation = findViolatedImportRule(importer, imported)
			} else if importer == "internal/vitals" && strings.Contains(importPath, ".") {
				violation = "vitals uses only the standard library"
			} else if strings.Contains(importPath, "mochi-mqtt") && importer != "hub" && findLayerIndex(importer) > 0 {
				violation = "only the hub uses the MQTT broker's library"
			}
			if violation != "" {
				t.Errorf("%s imports %s, but %s", importer, importPath, violation)
			}
		}
	}
}

func TestLayers_ForbiddenImportsAreDetected(t *testing.T) {
	for _, forbidden := range [][2]string{
		{"internal/platform/store", "internal/domain/ward"},
		{"internal/pipeline/ingest", "certs"},
		{"device", "internal/pipeline/envelope"},
		{"hub", "device"},
		{"hub", "bridge"},
		{"services/api", "services/monitor/state"},
		{"services/writer", "internal/platform/store/mongo"},
		{"internal/domain/ward", "internal/platform/store/storetest"},
	} {
		if findViolatedImportRule(forbidden[0], forbidden[1]) == "" {
			t.Errorf("%s may import %s", forbidden[0], forbidden[1])
		}
	}
}

func TestArchitecturePage_NamesEveryPackage(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.FindRepositoryRoot(t), "docs", "architecture.md"))
	must.NoError(t, err)
	for _, line := range formatModulePackagesWithGoList(t, "{{.ImportPath}}") {
		packagePath := strings.TrimPrefix(line, moduleImportPathPrefix)
		if findLayerIndex(packagePath) != 0 && !strings.Contains(string(page), "`"+packagePath+"`") {
			t.Errorf("docs/architecture.md does not name %s", packagePath)
		}
	}
}
