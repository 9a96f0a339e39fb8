package bench

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/listeners"
	"github.com/mochi-mqtt/server/v2/packets"
	amqp "github.com/rabbitmq/amqp091-go"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

const helperProgramEnvVar = "WARDWIRE_BENCH_PEER"

// helperProgramsByName holds the main function of each custom component of a comparison system,
// such as a MongoDB writer. Each component runs in a separate process, until that process is killed
// or fails.
var helperProgramsByName = map[string]func(args []string) error{
	"amqp-writer": runAMQPToMongoWriter,
	"mqtt-writer": runMQTTToMongoWriter,
	"mochi":       runDiscardingBroker,
}

const (
	maxMongoWriterBatchMessages = 2000
	mongoWriterBatchTimeout     = 50 * time.Millisecond
)

// brokerDelivery is one MQTT or AMQP message that a comparison system's MongoDB writer has received.
type brokerDelivery struct {
	deviceID string
	payload  []byte
	ack      func() error // acknowledges this message and all earlier ones; may be nil
}

func runAMQPToMongoWriter(args []string) error {
	connection, err := amqp.Dial(args[1])
	if err != nil {
		return err
	}
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	_, err = channel.QueueDeclare("readings", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	if err := errors.Join(err, channel.QueueBind("readings", "devices.*.readings", "amq.topic", false, nil), channel.Qos(2*maxMongoWriterBatchMessages, 0, false)); err != nil {
		return err
	}
	messages, err := channel.Consume("readings", "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	deliveries := make(chan brokerDelivery, 2*maxMongoWriterBatchMessages)
	go func() {
		for m := range messages {
			deliveries <- brokerDelivery{strings.Split(m.RoutingKey, ".")[1], m.Body, func() error { return channel.Ack(m.DeliveryTag, true) }}
		}
	}()
	return writeBatchesToMongo(args[0], args[2], deliveries)
}

func runMQTTToMongoWriter(args []string) error {
	deliveries := make(chan brokerDelivery, 2*maxMongoWriterBatchMessages)
	subscriber := mqtt.NewClient(mqtt.NewClientOptions().AddBroker("tcp://" + args[1]).SetClientID("writer").SetKeepAlive(time.Hour))
	if connected := subscriber.Connect(); connected.Wait() && connected.Error() != nil {
		return connected.Error()
	}
	subscribed := subscriber.Subscribe("devices/+/readings", 1, func(_ mqtt.Client, m mqtt.Message) {
		deliveries <- brokerDelivery{deviceID: strings.Split(m.Topic(), "/")[1], payload: m.Payload()}
	})
	if subscribed.Wait() && subscribed.Error() != nil {
		return subscribed.Error()
	}
	return writeBatchesToMongo(args[0], args[2], deliveries)
}

func openReadingsCollection(mongoURL string) (*mongo.Collection, error) {
	journal := true
	client, err := mongo.Connect(options.Client().ApplyURI(mongoURL).SetWriteConcern(&writeconcern.WriteConcern{W: "majority", Journal: &journal}))
	if err != nil {
		return nil, err
	}
	return client.Database("peer").Collection("readings"), nil
}

// writeBatchesToMongo stores one document per reading from deliveries, in a collection clustered by
// device and time. The clustering rejects duplicates and needs no secondary index. The number of
// stored readings is served over HTTP at statusAddr.
func writeBatchesToMongo(statusAddr, mongoURL string, deliveries <-chan brokerDelivery) error {
	readings, err := openReadingsCollection(mongoURL)
	if err != nil {
		return err
	}
	ctx := context.Background()
	clustered := options.CreateCollection().SetClusteredIndex(map[string]any{"key": map[string]int{"_id": 1}, "unique": true})
	if err := errors.Join(readings.Drop(ctx), readings.Database().CreateCollection(ctx, readings.Name(), clustered)); err != nil {
		return err
	}
	var stored atomic.Int64
	go http.ListenAndServe(statusAddr, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, stored.Load()) })) //nolint:errcheck // the benchmark notices

	for {
		batch := collectDeliveryBatch(deliveries)
		documents := make([]any, len(batch))
		for i, d := range batch {
			var r struct {
				ID        string  `json:"-" bson:"_id"`
				Time      int64   `json:"time" bson:"time"`
				HeartRate float64 `json:"heart_rate" bson:"heart_rate"`
			}
			if err := json.Unmarshal(d.payload, &r); err != nil {
				return err
			}
			r.ID = d.deviceID + "/" + strconv.FormatInt(r.Time, 10)
			documents[i] = r
		}
		if _, err := readings.InsertMany(ctx, documents, options.InsertMany().SetOrdered(false)); err != nil {
			return err
		}
		if ack := batch[len(batch)-1].ack; ack != nil {
			if err := ack(); err != nil {
				return err
			}
		}
		stored.Add(int64(len(batch)))
	}
}

func collectDeliveryBatch(deliveries <-chan brokerDelivery) []brokerDelivery {
	batch := append(make([]brokerDelivery, 0, maxMongoWriterBatchMessages), <-deliveries)
	for timeout := time.After(mongoWriterBatchTimeout); len(batch) < maxMongoWriterBatchMessages; {
		select {
		case d := <-deliveries:
			batch = append(batch, d)
		case <-timeout:
			return batch
		}
	}
	return batch
}

// allowAllHook is a mochi hook that authorizes every client that passed the TLS handshake.
type allowAllHook struct{ mochi.HookBase }

func (*allowAllHook) Provides(event byte) bool {
	return event == mochi.OnConnectAuthenticate || event == mochi.OnACLCheck
}

func (*allowAllHook) OnConnectAuthenticate(*mochi.Client, packets.Packet) bool { return true }
func (*allowAllHook) OnACLCheck(*mochi.Client, string, bool) bool              { return true }

func runDiscardingBroker(args []string) error {
	pair, err := tls.LoadX509KeyPair(filepath.Join(args[1], "server.crt"), filepath.Join(args[1], "server.key"))
	if err != nil {
		return err
	}
	root, err := os.ReadFile(filepath.Join(args[1], "ca.crt"))
	if err != nil {
		return err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
	config.ClientCAs.AppendCertsFromPEM(root)

	capabilities := mochi.NewDefaultServerCapabilities()
	capabilities.MaximumClientWritesPending = 16
	broker := mochi.New(&mochi.Options{Capabilities: capabilities, Logger: slog.New(slog.DiscardHandler)})
	err = errors.Join(
		broker.AddHook(new(allowAllHook), nil),
		broker.AddListener(listeners.NewTCP(listeners.Config{ID: "tls", Address: args[0], TLSConfig: config})),
		broker.Serve())
	if err != nil {
		return err
	}
	select {}
}
