package api

import (
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/rpcapi/monitorapi"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestResponsesAndEvents_EncodeNilSliceAsEmptyArray(t *testing.T) {
	event := must.Get(monitorapi.NewEvent(monitorapi.BedEventName, monitorapi.Tile{}))
	encodings := []string{string(event.Data)}
	for _, format := range newHumaConfig("test").Formats {
		var body strings.Builder
		must.NoError(t, format.Marshal(&body, monitorapi.Tile{}))
		encodings = append(encodings, body.String())
	}
	for _, encoded := range encodings {
		if !strings.Contains(encoded, `"alerts":[]`) {
			t.Errorf("a tile with nil Alerts is encoded as %s", encoded)
		}
	}
}
