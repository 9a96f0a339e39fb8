package api

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv/golden"
)

func TestValidationCodes_MatchGoldenFile(t *testing.T) {
	var catalogue strings.Builder
	replacer := strings.NewReplacer("%d", "%s", "%v", "%s")
	for _, row := range humaErrorCodeTable {
		template := strings.Replace(replacer.Replace(row.format), "%s", "{"+row.param+"}", 1)
		if actual := classifyHumaMessage(template); actual.Code != row.code {
			t.Errorf("%q has code %q, expected %q", template, actual.Code, row.code)
		}
		fmt.Fprintf(&catalogue, "%s: %s\n", row.code, template)
	}
	golden.CompareText(t, "validation_codes.golden.txt", catalogue.String())
}
