package acceptance

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

func TestQueue_LossUnderDropHeadPolicyIsCountedOnce(t *testing.T) {
	t.Parallel()
	const sentCount = 50
	backEnds := sitetest.NewServerBackEnds(t)
	policyPath := "policies/" + getVirtualHost(backEnds.AMQPURL) + "/cap"
	testenv.CallRabbitAdminAPI(t, http.MethodPut, policyPath,
		`{"pattern":"^wardwire\\.store$","apply-to":"queues","definition":{"max-length":10,"overflow":"drop-head"}}`)
	site := sitetest.Start(t, backEnds, func(c *app.Config) { c.Roles = []string{"hub", "api"} })
	connection, err := site.AddDevice("bed-1").Dial()
	site.RequireNoError(err)
	start := time.Now().Add(-time.Hour)
	for i := range sentCount {
		payload := sitetest.FormatHeartRatePayload(start.Add(time.Duration(i)*time.Second), 72)
		site.RequireNoError(sitetest.WaitForMQTTToken(connection.Publish("devices/bed-1/readings", 1, false, payload)))
	}
	testenv.CallRabbitAdminAPI(t, http.MethodDelete, policyPath, "")

	var writers []*sitetest.Process
	for range 2 {
		writers = append(writers, sitetest.StartProcess(t, backEnds, t.TempDir(), "--roles", "writer"))
	}
	var lostCount int
	testenv.WaitUntil(t, "the loss to be logged", func() bool {
		return strings.Contains(writers[0].ReadLog()+writers[1].ReadLog(), "has lost acknowledged readings")
	})
	for _, writer := range writers {
		lostCount += int(writer.FetchMetricValue("wardwire_writer_readings_lost_total"))
	}
	storedCount := len(sitetest.ListAll[vitals.View](site, fmt.Sprintf("/devices/bed-1/readings?limit=%d", sentCount)))
	if lostCount == 0 || lostCount+storedCount != sentCount {
		t.Errorf("%d readings are counted as lost and %d are stored, of %d acknowledged", lostCount, storedCount, sentCount)
	}
}
