package faults

import (
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/servers"
)

const (
	maxFaultRecoveryDuration = 5 * time.Second  // longest wait for an ack, or for a heartbeat unless a monitor fails
	maxMonitorFailoverDelay  = 10 * time.Second // longest wait for a heartbeat when a monitor fails
)

// rabbitAndMongoFaultHarness is a faultHarness with two processes per role, on private servers that require TLS
// and a password.
type rabbitAndMongoFaultHarness struct {
	*faultHarness
	rabbit *servers.Rabbit
	mongo  *servers.Mongo
}

func startRabbitAndMongo(t *testing.T, nodeCount int) rabbitAndMongoFaultHarness {
	return rabbitAndMongoFaultHarness{
		rabbit: testenv.StartPrivateRabbit(t, servers.RabbitConfig{NodeCount: nodeCount, RequireTLS: true, ExtraConfigLines: []string{
			"net_ticktime = 5", "raft.adaptive_failure_detector.poll_interval = 1000",
		}}),
		mongo: testenv.StartPrivateMongo(t, servers.MongoConfig{MemberCount: nodeCount, RequireTLSAndPassword: true}),
	}
}

func (r *rabbitAndMongoFaultHarness) startSite(t *testing.T, amqpURLs []string, mongoURL string) {
	s := startMultiProcessSite(t, sitetest.BackEnds{AMQPURL: strings.Join(amqpURLs, ","), MongoURL: mongoURL}, t.TempDir(), append(allServerRoleNames, allServerRoleNames...)...)
	r.faultHarness = newFaultHarness(s, s.Site)
}

func TestSingleServers_SurviveFaults(t *testing.T) {
	t.Parallel()
	r := startRabbitAndMongo(t, 1)
	deadProxy, deadURL := testenv.NewProxyForURL(t, r.rabbit.Nodes[0].URL)
	deadProxy.RefuseConnections()
	rabbitProxy, rabbitURL := testenv.NewProxyForURL(t, r.rabbit.Nodes[0].URL)
	mongoProxy, mongoURL := testenv.NewProxyForURL(t, r.mongo.URL)
	r.startSite(t, []string{deadURL, rabbitURL}, mongoURL)

	r.runScenarios(
		faultScenario{name: "`kill -9` of each process in turn", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxMonitorFailoverDelay, inject: func() { r.restartEachProcess((*serverProcessWithRoles).Kill) }},
		faultScenario{name: "A rolling restart", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: func() { r.restartEachProcess((*serverProcessWithRoles).Stop) }},
		faultScenario{name: "`kill -9` of every process at once", inject: r.killAndRestartAllProcesses},
		faultScenario{name: "Each monitor and writer frozen", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxMonitorFailoverDelay, inject: r.suspendEachMonitorAndWriterInTurn, requiresFullFlag: true},
		faultScenario{name: "Every writer stopped", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: func() { r.runWithoutWriters(r.expectBoardStaysLive) }},
		faultScenario{name: "A writer killed 25 times on one batch", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: r.killWriterRepeatedlyDuringOneBatch, requiresFullFlag: true},
		faultScenario{name: "An unreadable message", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: r.publishMalformedMessages},
		faultScenario{name: "The store queue deleted while idle", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: r.deleteStoreQueue},
		// Connections are closed repeatedly for ten seconds, during which the viewer may receive no
		// heartbeat, so maxHeartbeatGap includes those ten seconds.
		faultScenario{name: "Every connection cut, ten times", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: 10*time.Second + maxFaultRecoveryDuration, inject: func() {
			for range 10 {
				for _, proxy := range []*testenv.Proxy{rabbitProxy, mongoProxy, r.mqttProxy, r.apiProxy} {
					proxy.CloseConnections()
					sleepUnlessTestEnds(t, selectByFullFlag(25*time.Millisecond, 250*time.Millisecond))
				}
			}
		}},
		faultScenario{name: "RabbitMQ black-holed", inject: func() { runWhileProxyDropsTraffic(rabbitProxy, r.expectNoAcks) }},
		faultScenario{name: "MongoDB black-holed", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, requiresFullFlag: true, inject: func() { runWhileProxyDropsTraffic(mongoProxy, r.expectBoardStaysLive) }},
		faultScenario{name: "One writer cut off from MongoDB", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, requiresFullFlag: true, inject: r.partitionWriterFromMongo},
		faultScenario{name: "The hubs black-holed", inject: func() { runWhileProxyDropsTraffic(r.mqttProxy, r.sleepForOutageDuration) }},
		faultScenario{name: "A RabbitMQ memory alarm", inject: r.raiseAndClearRabbitMemoryAlarm, requiresFullFlag: true},
		faultScenario{name: "RabbitMQ killed", inject: r.killAndRestartRabbit},
		faultScenario{name: "MongoDB killed", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: r.killAndRestartMongo},
	)
	r.checkLogsHaveNoPassword()
}

func TestThreeNodeClusters_SurviveFaults(t *testing.T) {
	if !*fullRunFlag {
		t.Skip("this test runs only with -full")
	}
	r := startRabbitAndMongo(t, 3)
	r.startSite(t, r.rabbit.URLs(), r.mongo.URL)
	primary := func() *servers.Process {
		member, err := r.mongo.WaitForPrimary(t.Context())
		r.RequireNoError(err)
		return member.Process
	}
	r.runScenarios(
		// Every Wardwire process connects to the first RabbitMQ node, so that node leads every
		// queue, and suspending it forces a failover.
		faultScenario{name: "The first RabbitMQ node of three frozen", maxAckLatency: 3 * maxFaultRecoveryDuration, maxHeartbeatGap: 2 * maxMonitorFailoverDelay, inject: func() { r.suspendServerUntilReadingsStored(r.rabbit.Nodes[0].Process) }},
		faultScenario{name: "Each RabbitMQ node of three killed in turn", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxMonitorFailoverDelay, inject: func() {
			for _, node := range r.rabbit.Nodes {
				node.Kill()
				r.waitUntilReadingsStored()
				r.RequireNoError(node.Start(t.Context()))
			}
		}},
		faultScenario{name: "The MongoDB primary of three killed", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: func() {
			killed := primary()
			killed.Kill()
			r.waitUntilReadingsStored()
			r.RequireNoError(killed.Start(t.Context()))
		}},
		faultScenario{name: "The MongoDB primary of three frozen", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: func() { r.suspendServerUntilReadingsStored(primary()) }},
		faultScenario{name: "All three RabbitMQ nodes killed", inject: r.killAndRestartRabbit},
		faultScenario{name: "All three MongoDB members killed", maxAckLatency: maxFaultRecoveryDuration, maxHeartbeatGap: maxFaultRecoveryDuration, inject: r.killAndRestartMongo},
	)
	r.checkLogsHaveNoPassword()
}

// runWhileProxyDropsTraffic runs action while proxy forwards nothing, and then discards the data that was
// sent in that time.
func runWhileProxyDropsTraffic(proxy *testenv.Proxy, action func()) {
	proxy.StartBlackHole()
	action()
	proxy.CloseConnections()
	proxy.ClearFaults()
}

// restartEachProcess ends each process in turn with terminate, and then starts it again.
func (r rabbitAndMongoFaultHarness) restartEachProcess(terminate func(*serverProcessWithRoles)) {
	for i, p := range r.listProcesses() {
		if i >= len(allServerRoleNames) && p.commaSeparatedRoles != "monitor" && !*fullRunFlag { // either monitor may be the active one
			continue
		}
		terminate(p)
		if *fullRunFlag || p.commaSeparatedRoles == "monitor" {
			r.waitForAcksAndBoardUpdates()
		}
		p.Start()
		p.WaitUntilReady()
	}
}

func (r rabbitAndMongoFaultHarness) suspendEachMonitorAndWriterInTurn() {
	for _, p := range append(r.listProcessesWithRole("monitor"), r.listProcessesWithRole("writer")...) {
		p.Signal(syscall.SIGSTOP)
		r.waitUntilReadingsStored()
		r.sleepForOutageDuration()
		p.Signal(syscall.SIGCONT)
		p.WaitUntilReady()
	}
}

func (r rabbitAndMongoFaultHarness) suspendServerUntilReadingsStored(server *servers.Process) {
	r.RequireNoError(server.Signal(syscall.SIGSTOP))
	defer func() { r.RequireNoError(server.Signal(syscall.SIGCONT)) }()
	r.waitUntilReadingsStored()
}

func (r rabbitAndMongoFaultHarness) runWithoutWriters(action func()) {
	for _, writer := range r.listProcessesWithRole("writer") {
		writer.Stop()
	}
	action()
	for _, writer := range r.listProcessesWithRole("writer") {
		writer.Start()
	}
}

// killWriterRepeatedlyDuringOneBatch makes MongoDB reject readings, so that a writer cannot finish
// its batch, and kills the writer 25 times. The count exceeds RabbitMQ's default limit of 20
// deliveries, after which a message is dropped.
func (r rabbitAndMongoFaultHarness) killWriterRepeatedlyDuringOneBatch() {
	client, err := mongo.Connect(options.Client().ApplyURI(r.mongo.URL))
	r.RequireNoError(err)
	defer func() { r.RequireNoError(client.Disconnect(r.T.Context())) }()
	setValidator := func(validator bson.M) {
		command := bson.D{{Key: "collMod", Value: "fresh_chunks"}, {Key: "validator", Value: validator}}
		r.RequireNoError(client.Database("wardwire").RunCommand(r.T.Context(), command).Err())
	}
	r.runWithoutWriters(func() {
		setValidator(bson.M{"_id": "none"})
		defer setValidator(bson.M{})
		r.waitForAcksAndBoardUpdates()
		writer := r.listProcessesWithRole("writer")[0]
		for range 25 {
			before := len(writer.ReadLog())
			writer.Start()
			r.waitUntil("the writer to try its batch", func() bool { return strings.Contains(writer.ReadLog()[before:], "failed validation") })
			writer.Kill()
		}
	})
}

func (r rabbitAndMongoFaultHarness) partitionWriterFromMongo() {
	storeProxy, url := testenv.NewProxyForURL(r.T, r.mongo.URL)
	writer := r.addProcess("writer", sitetest.BackEnds{AMQPURL: r.backEnds.AMQPURL, MongoURL: url})
	writer.Start()
	writer.WaitUntilReady()
	storeProxy.StartBlackHole()
	r.waitUntil("the writer to be stuck", func() bool { return !writer.IsReady() })
	r.waitUntilReadingsStored()
	storeProxy.ClearFaults()
	r.removeProcess(writer)
}

func (r rabbitAndMongoFaultHarness) openAMQPChannel() *amqp.Channel {
	conn, err := amqp.Dial(r.rabbit.Nodes[0].URL)
	r.RequireNoError(err)
	r.T.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	r.RequireNoError(err)
	return ch
}

func (r rabbitAndMongoFaultHarness) publishMalformedMessages() {
	ch := r.openAMQPChannel()
	for _, name := range []string{"wardwire.store", "wardwire.monitor", "wardwire.monitor-journal"} {
		r.RequireNoError(ch.Publish("", name, false, false, amqp.Publishing{Body: []byte("\x00{nonsense")}))
	}
	writer := r.listProcessesWithRole("writer")[0]
	r.waitUntil("the message to be parked", func() bool { return writer.FetchMetricValue(`wardwire_queue_depth{queue="parked"}`) == 1 })
}

func (r rabbitAndMongoFaultHarness) deleteStoreQueue() {
	r.stopSimulatedDevices()
	r.ackedReadings.verifyAckedReadingsStored(r.multiProcessSite, r.beds)
	_, err := r.openAMQPChannel().QueueDelete("wardwire.store", false, false, false)
	r.RequireNoError(err)
	r.startSimulatedDevices()
}

func (r rabbitAndMongoFaultHarness) raiseAndClearRabbitMemoryAlarm() {
	node := r.rabbit.Nodes[0]
	r.RequireNoError(node.SetMemoryAlarm(r.T.Context(), true))
	r.expectNoAcks()
	r.RequireNoError(node.SetMemoryAlarm(r.T.Context(), false))
}

func (r rabbitAndMongoFaultHarness) killAndRestartRabbit() {
	for _, node := range r.rabbit.Nodes {
		node.Kill()
	}
	r.expectNoAcks()
	r.RequireNoError(r.rabbit.StartAll(r.T.Context()))
}

func (r rabbitAndMongoFaultHarness) killAndRestartMongo() {
	for _, member := range r.mongo.Members {
		member.Kill()
	}
	lateProcess := r.addProcess(allRolesCommaSeparated, r.backEnds)
	lateProcess.Start()
	r.expectBoardStaysLive()
	if lateProcess.IsReady() {
		r.T.Error("a process that has never seen the store is ready")
	}
	r.RequireNoError(r.mongo.StartAll(r.T.Context()))
	lateProcess.WaitUntilReady()
	r.removeProcess(lateProcess)
}

func (r rabbitAndMongoFaultHarness) checkLogsHaveNoPassword() {
	for _, server := range []string{r.rabbit.Nodes[0].URL, r.mongo.URL} {
		_, rest, _ := strings.Cut(server, "://")
		user, _, _ := strings.Cut(rest, "@")
		_, password, _ := strings.Cut(user, ":")
		for _, p := range r.listProcesses() {
			if strings.Contains(p.ReadLog(), password) {
				r.T.Errorf("the %s logged a password", p.commaSeparatedRoles)
			}
		}
	}
}
