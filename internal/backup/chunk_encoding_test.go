package backup

import (
	"encoding/json"
	"testing"

	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestBackupLine_KeepsChunkFieldNames(t *testing.T) {
	const expected = `{"chunk":{"device":"d","hour":"2026-01-02T03:00:00Z","merged":true,"serial":"7","offsets":[1],"lags":[2],` +
		`"columns":[{"measure":"m","rows":[0],"numbers":[3],"null":[0],"doubtful":[0]}],"hub_time":[0],` +
		`"extras":[{"row":0,"json":"{}"}],"summaries":[{"measure":"m","count":1,"min":2,"max":4,"mean":3}]}}`
	var line backupLine
	must.NoError(t, json.Unmarshal([]byte(expected), &line))
	must.Equal(t, string(must.Get(json.Marshal(line))), expected)
}
