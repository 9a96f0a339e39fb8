package rabbit

import (
	"bytes"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	qt "github.com/wardwire/wardwire/internal/platform/queue/queuetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestParseNodeURLs_RejectsMalformedURLWithoutLeakingPassword(t *testing.T) {
	for expected, cases := range map[string][][]string{
		"at least one": {{}},
		"malformed": {
			{""}, {"127.0.0.1:5672"}, {"http://u:s3cret@127.0.0.1"}, {"amqp:u:s3cret@127.0.0.1"},
			{"amqp://u:s3cret%@127.0.0.1"}, {"amqp://u:s3cret word@127.0.0.1"}, {"amqp://u:s3cret@127.0.0.1:99999"},
			{"amqp://u:12/s3cret@127.0.0.1"}, {"amqp://u:12#s3cret@127.0.0.1"}, {"amqp://u:12?s3cret@127.0.0.1"},
			{"amqp://u:s3cret@127.0.0.1/,amqp://127.0.0.1/"},
		},
		"heartbeat":               {{"amqp://u:s3cret@127.0.0.1/?heartbeat=60"}},
		"amqps://":                {{"amqp://u:s3cret@127.0.0.1/?cacertfile=ca.crt"}},
		"URL 2 names a different": {{"amqp://u:s3cret@127.0.0.1/a", "amqp://u:s3cret@127.0.0.1/b"}},
	} {
		for _, urls := range cases {
			_, err := parseNodeURLs(urls)
			if !apperr.Invalid.Is(err) || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("%q: got %v, expected mention of %q and not of the password", urls, err, expected)
			}
		}
	}
	if _, err := Open(nil, testenv.NewLogger(t)); err == nil {
		t.Error("Open took no URL at all")
	}
}

func TestCheckServerVersion_RejectsServerBeforeVersion4(t *testing.T) {
	for version, refused := range map[string]bool{"3.13.7": true, "4.0.0": false, "10.1.0": false} {
		if err := checkServerVersion(map[string]any{"version": version}); (err != nil) != refused {
			t.Errorf("version %s: got %v", version, err)
		}
	}
}

func FuzzParseNodes_AcceptsAnyEscapedPassword(f *testing.F) {
	f.Add("p@ss/w#rd?://% é")
	f.Fuzz(func(t *testing.T, password string) {
		_, _ = parseNodeURLs([]string{password}) // must not panic
		u := url.URL{Scheme: "amqps", User: url.UserPassword("u", password), Host: "[::1]", Path: "/ward"}
		if nodes, err := parseNodeURLs([]string{u.String()}); err != nil || nodes[0].hostPort != "[::1]:5671" {
			t.Errorf("got %v, %v", nodes, err)
		}
	})
}

// expectConnectionError opens a broker that cannot connect to u. It checks that Ready reports
// expectedReason, and that neither the error nor the log contains a credential.
func expectConnectionError(t *testing.T, u url.URL, expectedReason string) {
	t.Helper()
	var log bytes.Buffer
	b, err := Open([]string{u.String()}, slog.New(slog.NewTextHandler(&log, nil)))
	must.NoError(t, err)
	defer b.Close()
	testenv.WaitUntil(t, "mention of "+expectedReason, func() bool {
		err = b.Ready()
		return err != nil && strings.Contains(err.Error(), expectedReason)
	})
	b.Close()
	password, _ := u.User.Password()
	if output := log.String() + err.Error(); strings.Contains(output, password) || strings.Contains(output, u.User.Username()) {
		t.Errorf("the output contains a credential: %s", output)
	}
}

func TestBroker_WorksWithDocumentedPermissions(t *testing.T) {
	t.Parallel()
	address := testenv.NewAMQPVirtualHost(t)
	u, err := url.Parse(address)
	must.NoError(t, err)
	const permissionPattern = `"^(wardwire\\..*|amq\\.default|amq\\.direct)$"`
	testenv.CallRabbitAdminAPI(t, "PUT", "permissions"+u.Path+"/"+u.User.Username(), `{"configure":`+permissionPattern+`,"write":`+permissionPattern+`,"read":`+permissionPattern+`}`)
	b := openReadyBroker(t, address)
	qt.Publish(t, b, qt.DurableQueue, "a")
	qt.ExpectDeliveries(t, qt.Consume(t, b, qt.DurableQueue, 1), "a")
	events, err := b.Listen(t.Context(), "news")
	must.NoError(t, err)
	must.NoError(t, b.Broadcast(t.Context(), "news", nil))
	qt.Receive(t, events)
	qt.StartRPCWorker(t.Context(), t, b, "echo", 1, qt.EchoHandler)
	qt.ExpectEcho(t, b, "echo", "hello")
}
