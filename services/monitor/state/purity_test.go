package state

import (
	"go/build"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv/must"
)

// The alert rules are deterministic only if package state, and the boardview and watermark packages
// that it imports, read no clock, do no I/O and start no goroutine.
func TestPackages_UseNoClockOrIO(t *testing.T) {
	const modulePrefix = "github.com/wardwire/wardwire/"
	allowedImports := strings.Fields(`cmp context crypto/rand encoding/json maps math reflect slices strings time
		internal/domain/age internal/domain/alerts internal/domain/amendment internal/domain/devicealarms internal/domain/hold internal/domain/observations
		internal/domain/scores internal/domain/ward internal/pipeline/envelope internal/platform/apperr
		internal/rpcapi/monitorapi internal/vitals services/monitor/boardview services/monitor/watermark`)
	// forbiddenUse matches the ways in which an allowed import could still reach the clock (time
	// functions), or the store or the broker (a new context, a Service or a Client), and go
	// statements.
	forbiddenUse := regexp.MustCompile(`\b(time|vitals)\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)\(` +
		`|\bcontext\.(Background|TODO)\b|\w\.(New)?(Service|Client)\b|(?m:^\t+go )`)
	for _, directory := range []string{".", "../boardview", "../watermark"} {
		definition := must.Get(build.ImportDir(directory, 0))
		for _, importPath := range definition.Imports {
			if !slices.Contains(allowedImports, strings.TrimPrefix(importPath, modulePrefix)) {
				t.Errorf("package %s imports %s", definition.Name, importPath)
			}
		}
		for _, name := range definition.GoFiles {
			if match := forbiddenUse.Find(must.Get(os.ReadFile(filepath.Join(directory, name)))); match != nil {
				t.Errorf("%s of package %s uses %q", name, definition.Name, match)
			}
		}
	}
}
