package acceptance

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/golden"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// findSubmatchesInGoSource returns the distinct values of the first capture group of pattern in the
// repository's non-test Go files, sorted, one per line. The source is searched because a running
// server exposes only the metric and queue names that it has already used.
func findSubmatchesInGoSource(t *testing.T, pattern string) string {
	expression := regexp.MustCompile(pattern)
	var names []string
	must.NoError(t, filepath.WalkDir(testenv.FindRepositoryRoot(t), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (entry.Name() == "node_modules" || strings.HasSuffix(entry.Name(), "test")) {
			return filepath.SkipDir
		}
		if !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return nil
		}
		source, err := os.ReadFile(path)
		for _, match := range expression.FindAllSubmatch(source, -1) {
			names = append(names, string(match[1])+"\n")
		}
		return err
	}))
	slices.Sort(names)
	return strings.Join(slices.Compact(names), "")
}

func TestMetricNames_MatchGoldenFile(t *testing.T) {
	golden.CompareText(t, "metrics.golden.txt", findSubmatchesInGoSource(t, `(?:Name: +|\(|, )"(wardwire_\w+)",`))
}

func TestQueueNames_MatchGoldenFile(t *testing.T) {
	golden.CompareText(t, "queues.golden.txt", findSubmatchesInGoSource(t, `Spec\{Name: "([^"]+)"`))
}
