package acceptance

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/pipeline/topology"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/queue/rabbit"
	mongostore "github.com/wardwire/wardwire/internal/platform/store/mongo"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestStorageFormat1_MongoAndRabbitDumpsOpenIntact(t *testing.T) {
	checkMongoAndRabbitDumpsOpenIntact(t, filepath.Join(storageFormat1SampleDirectory, "servers"))
}

func checkMongoAndRabbitDumpsOpenIntact(t *testing.T, sampleDirectory string) (*sitetest.Site, sitetest.BackEnds) {
	t.Parallel()
	backEnds := sitetest.NewServerBackEnds(t)
	loadMongoDump(t, backEnds.MongoURL, filepath.Join(sampleDirectory, "mongo.json"))
	loadRabbitDump(t, backEnds.AMQPURL, filepath.Join(sampleDirectory, "rabbit.json"))
	dataDirectory := t.TempDir()
	must.NoError(t, os.CopyFS(dataDirectory, os.DirFS(filepath.Join(sampleDirectory, "data"))))
	site := sitetest.Start(t, backEnds, func(c *app.Config) { c.DataDirectory = dataDirectory })

	var openAlerts []alerts.Alert
	testenv.WaitUntil(t, "the monitor to read its journal", func() bool {
		var page struct{ Items []alerts.Alert }
		err := site.Do(t.Context(), http.MethodGet, "/alerts?ward=icu", nil, &page)
		openAlerts = page.Items
		return err == nil
	})
	var expectedAlerts []alerts.Alert
	must.NoError(t, json.Unmarshal(must.Get(os.ReadFile(filepath.Join(sampleDirectory, "alerts.json"))), &expectedAlerts))
	must.Equal(t, len(expectedAlerts), 2)
	for _, expected := range expectedAlerts {
		index := slices.IndexFunc(openAlerts, func(a alerts.Alert) bool { return a.ID == expected.ID })
		if index < 0 {
			t.Fatalf("alert %s on %s is not among the open alerts %+v", expected.ID, expected.Measure, openAlerts)
		}
		actual := openAlerts[index]
		must.Equal(t,
			[]any{actual.Priority, actual.Value, actual.ConditionStartTime, actual.AcknowledgedBy},
			[]any{expected.Priority, expected.Value, expected.ConditionStartTime, expected.AcknowledgedBy})
	}

	// The weight reading was saved only in the RabbitMQ dump, so finding it in the history proves
	// that the old queue messages were consumed.
	patientPath := "/patients/" + expectedAlerts[0].PatientID
	readings := site.WaitForReadings(patientPath, 6)
	must.Equal(t, len(readings), 6)
	if !slices.ContainsFunc(readings, func(r vitals.View) bool {
		return r.ValuesByMeasure["weight"] != nil && *r.ValuesByMeasure["weight"] == 61.5
	}) {
		t.Errorf("the queued weight is not among the readings %+v", readings)
	}
	checkSiteHasAllSampleRecords(site, sampleDirectory)
	return site, backEnds
}

func TestMakeServerSample_WritesCurrentFormat(t *testing.T) {
	if *formatSampleOutputDirectoryFlag == "" {
		t.Skip("this makes a sample, if given -make-samples")
	}
	sampleDirectory := filepath.Join(*formatSampleOutputDirectoryFlag, "servers")
	dataDirectory := filepath.Join(sampleDirectory, "data")
	must.NoError(t, os.Mkdir(sampleDirectory, 0o755))
	backEnds := sitetest.NewServerBackEnds(t)

	process := populateSampleSite(t, backEnds, dataDirectory)
	device := process.AddDevice("bed-2")
	patient := sitetest.WaitForAPIListItems[struct{ ID string }](process.Site, "/patients?q=nunez", 1)[0].ID
	process.LinkDevice(patient, device.ID, time.Now().Add(-time.Minute))
	device.Publish(`{"heart_rate":165,"spo2":79}`)
	listBreaches := func() []alerts.Alert {
		return slices.DeleteFunc(sitetest.ListAll[alerts.Alert](process.Site, "/alerts?ward=icu"),
			func(a alerts.Alert) bool { return a.Condition != alerts.Breach })
	}
	testenv.WaitUntil(t, "both breaches to alert", func() bool { return len(listBreaches()) == 2 })
	process.CallAPI(http.MethodPost, "/alerts/"+listBreaches()[0].ID+"/acknowledge", nil)
	writeIndentedJSONFile(t, filepath.Join(sampleDirectory, "alerts.json"), listBreaches())
	process.WaitForReadings("/devices/bed-2", 1)
	process.Stop()
	mergeFirstHourChunksAndCloseStore(t, must.Get(mongostore.Open(t.Context(), backEnds.MongoURL, testenv.NewLogger(t))))

	// The server restarts without the writer and monitor roles, so that the next reading stays in
	// the store queue and the monitor queue, and is saved in the dump.
	process.Args = []string{"--roles", "hub,api", "--data", dataDirectory, "--amqp", backEnds.AMQPURL, "--mongo", backEnds.MongoURL,
		"--http", strings.TrimPrefix(process.BaseURL, "http://"), "--mqtt", process.MQTTAddr, "--https", process.DeviceHTTPSAddr}
	process.Start()
	process.WaitUntilReady()
	device.Publish(`{"weight":61.5}`)
	process.Stop()
	broker := must.Get(rabbit.Open([]string{backEnds.AMQPURL}, testenv.NewLogger(t)))
	defer broker.Close()
	message := must.Get(os.ReadFile(filepath.Join(*formatSampleOutputDirectoryFlag, "message.json")))
	testenv.WaitUntil(t, "the broker to connect", func() bool { return broker.Ready() == nil })
	for _, spec := range []queue.Spec{topology.StoreQueue, topology.ParkedQueue} {
		must.NoError(t, broker.Publish(t.Context(), spec, message))
	}
	must.NoError(t, broker.Publish(t.Context(), topology.WaveformQueue, encodeQueuedSampleWaveform()))

	writeMongoDump(t, backEnds.MongoURL, filepath.Join(sampleDirectory, "mongo.json"))
	writeRabbitDump(t, backEnds.AMQPURL, filepath.Join(sampleDirectory, "rabbit.json"))
	removeMachineSpecificFiles(t, dataDirectory)
}

func writeIndentedJSONFile(t *testing.T, path string, value any) {
	text := must.Get(json.MarshalIndent(value, "", " "))
	must.NoError(t, os.WriteFile(path, append(text, '\n'), 0o644))
}

// mongoDatabaseDump is a MongoDB database, saved as canonical extended JSON so that each BSON type is kept.
type mongoDatabaseDump struct{ Collections []mongoCollectionDump }

type mongoCollectionDump struct {
	Name      string
	Options   bson.D
	Documents []bson.D
}

func openMongoDatabase(t *testing.T, mongoURL string) *mongo.Database {
	client := must.Get(mongo.Connect(options.Client().ApplyURI(mongoURL)))
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) })
	return client.Database(strings.TrimPrefix(must.Get(url.Parse(mongoURL)).Path, "/"))
}

func writeMongoDump(t *testing.T, mongoURL, path string) {
	database := openMongoDatabase(t, mongoURL)
	var dump mongoDatabaseDump
	must.NoError(t, must.Get(database.ListCollections(t.Context(), bson.D{})).All(t.Context(), &dump.Collections))
	for i := range dump.Collections {
		collection := &dump.Collections[i]
		cursor := must.Get(database.Collection(collection.Name).Find(t.Context(), bson.D{}))
		must.NoError(t, cursor.All(t.Context(), &collection.Documents))
	}
	must.NoError(t, os.WriteFile(path, must.Get(bson.MarshalExtJSON(dump, true, false)), 0o644))
}

func loadMongoDump(t *testing.T, mongoURL, path string) {
	database := openMongoDatabase(t, mongoURL)
	var dump mongoDatabaseDump
	must.NoError(t, bson.UnmarshalExtJSON(must.Get(os.ReadFile(path)), true, &dump))
	for _, collection := range dump.Collections {
		create := append(bson.D{{Key: "create", Value: collection.Name}}, collection.Options...)
		must.NoError(t, database.RunCommand(t.Context(), create).Err())
		if len(collection.Documents) > 0 {
			must.Get(database.Collection(collection.Name).InsertMany(t.Context(), collection.Documents))
		}
	}
}

// rabbitQueueDump is a durable RabbitMQ queue, with the arguments that it was declared with.
type rabbitQueueDump struct {
	Name          string          `json:"name"`
	Durable       bool            `json:"durable"`
	Arguments     json.RawMessage `json:"arguments"`
	MessageBodies []string        `json:"bodies"`
	// BinaryMessageBodies holds the bodies that are not UTF-8, which a JSON string would corrupt.
	BinaryMessageBodies [][]byte `json:"binary_bodies,omitempty"`
}

func getVirtualHost(amqpURL string) string { return must.Get(amqp.ParseURI(amqpURL)).Vhost }

func writeRabbitDump(t *testing.T, amqpURL, path string) {
	var queues []rabbitQueueDump
	must.NoError(t, json.Unmarshal(testenv.CallRabbitAdminAPI(t, http.MethodGet, "queues/"+getVirtualHost(amqpURL), ""), &queues))
	queues = slices.DeleteFunc(queues, func(q rabbitQueueDump) bool { return !q.Durable })
	connection := must.Get(amqp.Dial(amqpURL))
	defer connection.Close()
	channel := must.Get(connection.Channel())
	for i := range queues {
		dump := &queues[i]
		messageCount := must.Get(channel.QueueDeclarePassive(dump.Name, true, false, false, false, nil)).Messages
		deliveries := must.Get(channel.Consume(dump.Name, "", true, false, false, false, nil))
		for range messageCount {
			if body := (<-deliveries).Body; utf8.Valid(body) {
				dump.MessageBodies = append(dump.MessageBodies, string(body))
			} else {
				dump.BinaryMessageBodies = append(dump.BinaryMessageBodies, body)
			}
		}
	}
	writeIndentedJSONFile(t, path, queues)
}

func loadRabbitDump(t *testing.T, amqpURL, path string) {
	var queues []rabbitQueueDump
	must.NoError(t, json.Unmarshal(must.Get(os.ReadFile(path)), &queues))
	connection := must.Get(amqp.Dial(amqpURL))
	defer connection.Close()
	channel := must.Get(connection.Channel())
	must.NoError(t, channel.Confirm(false))
	for _, dump := range queues {
		testenv.CallRabbitAdminAPI(t, http.MethodPut, "queues/"+getVirtualHost(amqpURL)+"/"+dump.Name,
			fmt.Sprintf(`{"durable":true,"arguments":%s}`, dump.Arguments))
		bodies := dump.BinaryMessageBodies
		for _, body := range dump.MessageBodies {
			bodies = append(bodies, []byte(body))
		}
		for _, body := range bodies {
			publishing := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}
			confirmation := must.Get(channel.PublishWithDeferredConfirm("", dump.Name, false, false, publishing))
			must.Equal(t, confirmation.Wait(), true)
		}
	}
}
