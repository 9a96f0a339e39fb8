package bench

import (
	"testing"
	"time"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

// BenchmarkConnections_IdleMemoryAndConnectTime measures the memory per idle device, and the time
// for many devices to connect at once.
func BenchmarkConnections_IdleMemoryAndConnectTime(b *testing.B) {
	const idleDeviceCount, concurrentDeviceCount = 15_000, 10_000
	w := newWardwireSystem(b, "Wardwire, embedded", sitetest.BackEnds{}, idleDeviceCount)

	systems, processes := []systemUnderTest{w, newMosquittoSystem(b, idleDeviceCount, "")}, []string{"wardwire", "mosquitto"}
	for i, costs := range runInterleaved(systems, func(s systemUnderTest) usageByProcess {
		s.start()
		defer s.stop()
		logins := s.listMQTTLogins(false)
		waitUntilCPUIdle()
		before := sampleProcessUsage()
		defer disconnectMQTTClients(connectMQTTClients(b, logins, 64))
		time.Sleep(getRunDuration())
		after := sampleProcessUsage()
		for name, c := range after {
			after[name] = processUsage{residentBytes: c.residentBytes - before[name].residentBytes}
		}
		return after
	}) {
		benchmarkReport.addRow("Resident kB an idle TLS device, at 15,000", systems[i].getName(),
			mapToFloats(costs, func(u usageByProcess) float64 { return float64(u[processes[i]].residentBytes) / idleDeviceCount / 1000 })...)
	}

	plugin, _ := newRabbitMQSystem(b, concurrentDeviceCount, testenv.StartPrivateMongo(b, servers.MongoConfig{}).URL)
	systems = []systemUnderTest{w, plugin}
	for i, seconds := range runInterleaved(systems, func(s systemUnderTest) float64 {
		s.start()
		defer s.stop()
		logins := s.listMQTTLogins(false)[:concurrentDeviceCount]
		waitUntilCPUIdle()
		startTime := time.Now()
		defer disconnectMQTTClients(connectMQTTClients(b, logins, concurrentDeviceCount))
		return time.Since(startTime).Seconds()
	}) {
		benchmarkReport.addRow("Seconds for 10,000 devices to connect at once", systems[i].getName(), seconds...)
	}
}

// BenchmarkStart_TimeAndMemory measures the startup time and idle memory of the embedded server on
// an empty directory.
func BenchmarkStart_TimeAndMemory(b *testing.B) {
	sitetest.BuildBinary(b)
	var seconds, megabytes []float64
	for range *runsPerSystem {
		startTime := time.Now()
		p := sitetest.StartProcess(b, sitetest.BackEnds{}, b.TempDir())
		seconds = append(seconds, time.Since(startTime).Seconds())
		time.Sleep(3 * time.Second)
		megabytes = append(megabytes, float64(sampleProcessUsage()["wardwire"].residentBytes)/1e6)
		p.Stop()
	}
	benchmarkReport.addRow("Seconds from an empty directory to ready", "Wardwire, embedded", seconds...)
	benchmarkReport.addRow("Resident MB, empty and idle", "Wardwire, embedded", megabytes...)
}
