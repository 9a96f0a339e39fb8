package bench

import (
	"fmt"
	"testing"
	"time"
)

// devicesPerGateway is the number of devices that each gateway publishes for, and the number of
// beds in a ward.
const devicesPerGateway = 10

// systemUnderTest is a system that receives readings over MQTT. It runs only between start and
// stop, so that it does no background work while another system is measured.
type systemUnderTest interface {
	getName() string
	start()
	stop()

	// listMQTTLogins returns one login per device or, if throughGateways is set, one per gateway.
	listMQTTLogins(throughGateways bool) []mqttLogin

	// countStoredReadings returns the number of readings stored since the system was started. It is
	// cheap enough to poll.
	countStoredReadings() int

	// verifyStoredReadingCount fails the benchmark unless the store has gained exactly readingCount
	// readings since the system was started.
	verifyStoredReadingCount(readingCount int)
}

func formatDeviceID(deviceIndex int) string { return fmt.Sprintf("device-%05d", deviceIndex) }
func formatGatewayID(deviceIndex int) string {
	return fmt.Sprintf("gateway-%04d", deviceIndex/devicesPerGateway)
}

// buildMQTTLogins assigns deviceCount devices to connections, and returns a login for each connection.
func buildMQTTLogins(deviceCount int, throughGateways bool, newLogin func(id string) mqttLogin) (logins []mqttLogin) {
	for i := range deviceCount {
		switch {
		case !throughGateways:
			logins = append(logins, newLogin(formatDeviceID(i)))
		case i%devicesPerGateway == 0:
			logins = append(logins, newLogin(formatGatewayID(i)))
		}
		last := &logins[len(logins)-1]
		last.deviceIDs = append(last.deviceIDs, formatDeviceID(i))
	}
	return logins
}

// loadTrialResult holds the throughput, ack latencies and resource usage of one system during one
// run of the load generator.
type loadTrialResult struct {
	sentLoadSummary
	readingsPerSecond float64 // measured from the first message until the last reading is stored
	processUsages     usageByProcess
}

func runLoadTrial(t testing.TB, s systemUnderTest, throughGateways bool, load loadConfig) loadTrialResult {
	s.start()
	defer s.stop()
	logins := s.listMQTTLogins(throughGateways)
	conns := connectMQTTClients(t, logins, 64)
	defer disconnectMQTTClients(conns)
	waitUntilCPUIdle()
	return measureLoadTrial(t, s, func() sentLoadSummary { return load.sendLoad(t, logins, conns) })
}

func measureLoadTrial(t testing.TB, s systemUnderTest, sendLoad func() sentLoadSummary) loadTrialResult {
	meter := startResourceUsageMeter()
	result := loadTrialResult{sentLoadSummary: sendLoad()}
	for deadline := time.Now().Add(5 * time.Minute); s.countStoredReadings() < result.readingCount; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s acknowledged %d readings, and stored %d", s.getName(), result.readingCount, s.countStoredReadings())
		}
	}
	result.readingsPerSecond = float64(result.readingCount) / time.Since(result.startTime).Seconds()
	result.processUsages = meter.stop()
	s.verifyStoredReadingCount(result.readingCount)
	return result
}

// runInterleaved calls runOnce for each of systems in turn, for as many rounds as the -runs flag
// specifies. The results are indexed by system and then by run.
func runInterleaved[S systemUnderTest, T any](systems []S, runOnce func(S) T) [][]T {
	all := make([][]T, len(systems))
	for range *runsPerSystem {
		for i, s := range systems {
			all[i] = append(all[i], runOnce(s))
		}
	}
	return all
}
