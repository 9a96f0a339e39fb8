package acceptance

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

// expectDeviceRejected checks that d is rejected over both MQTT and HTTPS, and that its status in
// the API gives reason.
func (s deviceManagementFixture) expectDeviceRejected(d sitetest.Device, reason string) {
	s.T.Helper()
	d.Site = s.Site
	if _, err := d.Dial(); err == nil {
		s.T.Errorf("%s connected, though %s", d.ID, reason)
	}
	if status, _ := s.postToDevicePort(d.NewTLSConfig(), "/devices/"+d.ID+"/readings", `{"pulse":1}`); status == http.StatusAccepted {
		s.T.Errorf("%s posted, though %s", d.ID, reason)
	}
	s.waitForDeviceField(d.ID, "reason", reason)
}

// modifyAndSignCertificate returns d with its certificate modified by edit and signed again: by the site's
// CA if useSiteCA is set, and otherwise by its own key.
func (s deviceManagementFixture) modifyAndSignCertificate(d sitetest.Device, useSiteCA bool, edit func(*x509.Certificate)) sitetest.Device {
	keyPair, err := tls.X509KeyPair(d.Cert, d.Key)
	s.RequireNoError(err)
	issuer := keyPair
	if useSiteCA {
		files, err := filepath.Glob(filepath.Join(s.DataDirectory, "pki", "ca-*.pem"))
		s.RequireNoError(err)
		issuer, err = tls.LoadX509KeyPair(files[0], files[0])
		s.RequireNoError(err)
	}
	edit(keyPair.Leaf)
	der, err := x509.CreateCertificate(rand.Reader, keyPair.Leaf, issuer.Leaf, keyPair.Leaf.PublicKey, issuer.PrivateKey)
	s.RequireNoError(err)
	d.Cert = certs.Chain{{Raw: der}}.PEM()
	return d
}

const mqttConnectPacket = "\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00"

// sendRawMQTT sends packets to the MQTT port. It returns all data received until the hub closes the
// connection, and whether the TLS session was resumed.
func (s deviceManagementFixture) sendRawMQTT(config *tls.Config, packets string) (response string, resumed bool) {
	s.T.Helper()
	conn, err := tls.Dial("tcp", s.MQTTAddr, config)
	if err != nil {
		return "", false
	}
	defer conn.Close()
	s.RequireNoError(conn.SetDeadline(time.Now().Add(testenv.WaitTimeout)))
	if _, err := io.WriteString(conn, packets); err == nil {
		_ = conn.CloseWrite() // the hub may have closed the connection already
	}
	got, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.T.Error("the hub kept the connection open")
	}
	return string(got), conn.ConnectionState().DidResume
}

func (s deviceManagementFixture) testUnauthorizedPeersAreRejected(t *testing.T) {
	dial := func(d sitetest.Device) mqtt.Client {
		c := mqtt.NewClient(mqtt.NewClientOptions().AddBroker("tls://" + s.MQTTAddr).SetTLSConfig(d.NewTLSConfig()).SetClientID("calm").SetAutoReconnect(false))
		s.RequireNoError(sitetest.WaitForMQTTToken(c.Connect()))
		t.Cleanup(func() { c.Disconnect(0) })
		return c
	}
	rogue, validClient := s.AddDevice("rogue"), dial(s.AddDevice("calm"))
	notices := make(chan string, 100)
	s.RequireNoError(sitetest.WaitForMQTTToken(validClient.Subscribe("devices/calm/errors", 0, func(_ mqtt.Client, m mqtt.Message) { notices <- string(m.Payload()) })))

	// Open more idle sockets than any handshake pool holds. The hub's unit tests check that they
	// time out.
	for range 100 {
		silent, err := net.Dial("tcp", s.MQTTAddr)
		s.RequireNoError(err)
		defer silent.Close()
	}
	anonymous := &tls.Config{RootCAs: rogue.NewTLSConfig().RootCAs}
	if response, _ := s.sendRawMQTT(anonymous, mqttConnectPacket); response != "" {
		t.Errorf("a peer with no certificate was answered %q", response)
	}
	if status, _ := s.postToDevicePort(anonymous, "/devices/calm/readings", `{"pulse":1}`); status != http.StatusUnauthorized {
		t.Errorf("a post with no certificate got %d", status)
	}
	s.expectDeviceRejected(s.modifyAndSignCertificate(rogue, false, func(*x509.Certificate) {}), "unknown issuer")
	s.expectDeviceRejected(s.modifyAndSignCertificate(rogue, true, func(c *x509.Certificate) { c.NotAfter = c.NotBefore.Add(time.Second) }), "expired")

	for name, packet := range map[string]string{
		"truncated PUBLISH":   "\x32\x26\x00\x16devices/rogue/readings\x00\x01{\"pulse\":1",
		"truncated SUBSCRIBE": "\x82\x05\x00\x01\x00\x01a",
		"oversized":           "\x32\xff\xff\xff\x7f",
	} {
		if response, _ := s.sendRawMQTT(rogue.NewTLSConfig(), mqttConnectPacket+packet); response != "\x20\x02\x00\x00" {
			t.Errorf("a %s packet was answered %q, not by CONNACK alone", name, response)
		}
	}

	impostor := dial(rogue)
	for _, filter := range []string{"#", "devices/+/errors", "devices/calm/#", "$SYS/#"} {
		token := impostor.Subscribe(filter, 0, nil)
		if s.RequireNoError(sitetest.WaitForMQTTToken(token)); token.(*mqtt.SubscribeToken).Result()[filter] != 0x80 {
			t.Errorf("a subscription to %s was granted", filter)
		}
	}
	for _, topic := range []string{"devices/calm/readings", "devices/calm/errors"} {
		s.RequireNoError(sitetest.WaitForMQTTToken(impostor.Publish(topic, 1, false, `{"pulse":1}`)))
	}
	if status, _ := s.postToDevicePort(rogue.NewTLSConfig(), "/devices/calm/readings", `{"pulse":1}`); status != http.StatusForbidden {
		t.Errorf("a post for another device got %d", status)
	}
	s.waitForDeviceField("rogue", "reason", "wrong")
	s.waitForRefusedMessages("rogue", 2, "the topic is not this device's")
	s.MustRunCommand("device", "revoke", "rogue")
	s.expectDeviceRejected(rogue, "revoked")

	// The valid device must have received none of the errors caused by the unauthorized device, so
	// the first error notice must concern this out-of-range pulse.
	s.RequireNoError(sitetest.WaitForMQTTToken(validClient.Publish("devices/calm/readings", 1, false, `{"pulse":999}`)))
	select {
	case notice := <-notices:
		if !strings.Contains(notice, "doubts") {
			t.Errorf("the other device received %s", notice)
		}
	case <-time.After(testenv.WaitTimeout):
		t.Error("the other device lost its subscription")
	}
	if got := s.WaitForReadings("/devices/calm", 1); len(got) != 1 || *got[0].ValuesByMeasure["pulse"] != 999 || len(s.WaitForReadings("/devices/rogue", 0)) > 0 {
		t.Errorf("something got through: %+v", got)
	}
}

// An embedded site is one process, so only the server back ends are tested with a second hub.
func TestRevocation_DisconnectsDeviceFromEveryHubAndPersists(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		hubs := []*sitetest.Process{sitetest.StartProcess(t, b, t.TempDir())}
		s := deviceManagementFixture{hubs[0].Site}
		var storeProxy *testenv.Proxy
		if b.MongoURL != "" {
			storeProxy, b.MongoURL = testenv.NewProxyForURL(t, b.MongoURL)
			hubs = append(hubs, sitetest.StartProcess(t, b, s.DataDirectory, "--roles", "hub"))
		}
		revoke := func(id string) {
			testenv.WaitUntil(t, "every hub to confirm", func() bool {
				return s.CallAPI(http.MethodPost, "/devices/"+id+"/revoke", nil)["hubs_behind"] == 0.0
			})
		}
		connect := func(d sitetest.Device) (open []mqtt.Client) {
			for _, hub := range hubs {
				d.Site = hub.Site
				connection, err := d.Dial()
				s.RequireNoError(err)
				open = append(open, connection)
			}
			return open
		}
		waitForDisconnect := func(description string, since time.Time, open ...mqtt.Client) {
			for _, connection := range open {
				testenv.WaitUntil(t, "a connection to close", func() bool { return !connection.IsConnectionOpen() })
			}
			t.Logf("cut off %v after %s", time.Since(since), description)
		}

		stolen, gateway := s.AddDevice("stolen"), s.AddDevice("gateway")
		s.MustRunCommand("device", "set", "stolen", "--gateway", "gateway")
		open, bystanders := connect(stolen), connect(gateway)
		resuming := make([]*tls.Config, len(hubs))
		for i, hub := range hubs {
			resuming[i] = stolen.NewTLSConfig()
			resuming[i].ClientSessionCache = tls.NewLRUClientSessionCache(1)
			deviceManagementFixture{hub.Site}.sendRawMQTT(resuming[i], mqttConnectPacket)
			if response, resumed := (deviceManagementFixture{hub.Site}).sendRawMQTT(resuming[i], mqttConnectPacket); response == "" || !resumed {
				t.Fatalf("a good device could not resume: %q", response)
			}
		}
		if storeProxy != nil {
			s.waitForDeviceField("stolen", "connections", "2")
		}
		requestedAt := time.Now()
		revoke("stolen")
		waitForDisconnect("the request", requestedAt, open...)

		expectStillRejected := func(i int) {
			hub := deviceManagementFixture{hubs[i].Site}
			if response, _ := hub.sendRawMQTT(resuming[i], mqttConnectPacket); response != "" {
				t.Errorf("hub %d let it connect: %q", i, response)
			}
			_, csr, err := certs.GenerateKeyAndCSR("stolen")
			s.RequireNoError(err)
			for transport, attempt := range map[string]func() (int, string){
				"HTTPS": func() (int, string) {
					return hub.postToDevicePort(stolen.NewTLSConfig(), "/devices/stolen/readings", `{"pulse":1}`)
				},
				"its gateway": func() (int, string) {
					return hub.postToDevicePort(gateway.NewTLSConfig(), "/devices/stolen/readings", `{"pulse":1}`)
				},
				"renewal": func() (int, string) {
					return hub.postToDevicePort(stolen.NewTLSConfig(), "/.well-known/est/simplereenroll", string(csr))
				},
			} {
				if status, body := attempt(); status != http.StatusForbidden {
					t.Errorf("by %s, hub %d answered %d %s", transport, i, status, body)
				}
			}
		}
		for i := range hubs {
			expectStillRejected(i)
			s.RequireNoError(sitetest.WaitForMQTTToken(bystanders[i].Publish("devices/stolen/readings", 1, false, fmt.Sprintf(`{"pulse":%d}`, i))))
		}
		s.waitForRefusedMessages("gateway", len(hubs), "device is revoked")

		if storeProxy != nil {
			second := s.AddDevice("second")
			open := connect(second)
			storeProxy.RefuseConnections()
			requestedAt := time.Now()
			revoke("second")
			waitForDisconnect("the request, with a hub that has no store", requestedAt, open...)
			for _, d := range []sitetest.Device{stolen, second} {
				if response, _ := (deviceManagementFixture{hubs[1].Site}).sendRawMQTT(d.NewTLSConfig(), mqttConnectPacket); response != "" {
					t.Errorf("a hub that has no store let %s in", d.ID)
				}
			}
			storeProxy.ClearFaults()
			s.RequireNoError(sitetest.WaitForMQTTToken(bystanders[1].Publish("devices/gateway/readings", 1, false, `{"pulse":60}`)))
		}
		for i, hub := range hubs {
			hub.Kill()
			hub.Start()
			hub.WaitUntilReady()
			expectStillRejected(i)
		}
		if got := s.WaitForReadings("/devices/stolen", 0); len(got) > 0 {
			t.Errorf("the revoked device has readings: %+v", got)
		}
	})
}

func TestRevocation_ReachesHubThatRegainsOnlyQueue(t *testing.T) {
	t.Parallel()
	b := sitetest.NewServerBackEnds(t)
	s := deviceManagementFixture{sitetest.StartProcess(t, b, t.TempDir()).Site}
	stolen, reinstated, bystander := s.AddDevice("stolen"), s.AddDevice("reinstated"), s.AddDevice("bystander")
	var store, queue *testenv.Proxy
	store, b.MongoURL = testenv.NewProxyForURL(t, b.MongoURL)
	queue, b.AMQPURL = testenv.NewProxyForURL(t, b.AMQPURL)
	hub := deviceManagementFixture{sitetest.StartProcess(t, b, s.DataDirectory, "--roles", "hub").Site}
	isAccepted := func(d sitetest.Device) bool {
		status, _ := hub.postToDevicePort(d.NewTLSConfig(), "/devices/"+d.ID+"/readings", `{"pulse":60}`)
		return status != http.StatusForbidden
	}

	store.RefuseConnections()
	queue.RefuseConnections()
	s.MustRunCommand("device", "revoke", "stolen")
	s.MustRunCommand("device", "revoke", "reinstated")
	s.MustRunCommand("device", "reinstate", "reinstated") // its certificate stays revoked
	if response, _ := hub.sendRawMQTT(stolen.NewTLSConfig(), mqttConnectPacket); response == "" {
		t.Fatal("the hub did not miss the revocation")
	}
	queue.ClearFaults()
	testenv.WaitUntil(t, "the hub to refuse both old certificates", func() bool { return !isAccepted(stolen) && !isAccepted(reinstated) })
	if !isAccepted(bystander) {
		t.Error("the hub refuses a device that was not revoked")
	}
}
