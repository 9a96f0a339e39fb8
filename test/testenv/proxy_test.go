package testenv

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

func startEchoProxy(t *testing.T) *Proxy {
	l, err := net.Listen("tcp", AllocateAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(conn, conn); conn.Close() }()
		}
	}()
	return NewProxy(t, l.Addr().String())
}

func dialProxy(t *testing.T, p *Proxy) net.Conn {
	conn, err := net.Dial("tcp", p.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func sendAndReadEcho(conn net.Conn, size int, timeout time.Duration) error {
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if _, err := conn.Write(make([]byte, size)); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, size))
	return err
}

func TestProxy_ClosesRefusesAndRecovers(t *testing.T) {
	p := startEchoProxy(t)
	expect := func(description string, conn net.Conn, shouldSucceed bool) {
		t.Helper()
		if err := sendAndReadEcho(conn, 1, WaitTimeout); (err == nil) != shouldSucceed {
			t.Fatalf("%s: %v", description, err)
		}
	}
	old := dialProxy(t, p)
	expect("at first", old, true)
	p.CloseConnections()
	expect("a cut connection", old, false)
	expect("a new connection after a cut", dialProxy(t, p), true)
	p.RefuseConnections()
	expect("a refused connection", dialProxy(t, p), false)
	p.ClearFaults()
	expect("a new connection after ClearFaults", dialProxy(t, p), true)
}

func TestProxy_BlackHoleHoldsDataUntilCleared(t *testing.T) {
	p := startEchoProxy(t)
	conn := dialProxy(t, p)
	p.StartBlackHole()
	if err := sendAndReadEcho(conn, 1, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, expected silence", err)
	}
	p.ClearFaults()
	if err := sendAndReadEcho(conn, 1, WaitTimeout); err != nil {
		t.Fatal(err)
	}
}

func TestProxy_ThrottleSlowsConnection(t *testing.T) {
	p := startEchoProxy(t)
	p.Throttle(10_000)
	start := time.Now()
	if err := sendAndReadEcho(dialProxy(t, p), 1000, WaitTimeout); err != nil || time.Since(start) < 100*time.Millisecond {
		t.Fatalf("took %v, error %v", time.Since(start), err)
	}
}

func TestNewProxyForURL_MongoURLUsesDirectConnection(t *testing.T) {
	p, got := NewProxyForURL(t, "mongodb://127.0.0.1:1,127.0.0.1:2/db?replicaSet=rs0")
	if expected := "mongodb://" + p.Addr() + "/db?directConnection=true"; got != expected {
		t.Fatalf("got %s, expected %s", got, expected)
	}
}

func TestSharedServers_EachCallGetsNewDatabaseAndVirtualHost(t *testing.T) {
	for name, createURL := range map[string]func(testing.TB) string{"mongodb": NewMongoDatabase, "amqp": NewAMQPVirtualHost} {
		t.Run(name, func(t *testing.T) {
			if a, b := createURL(t), createURL(t); a == b || !strings.HasPrefix(a, name) {
				t.Fatalf("got %s and %s", a, b)
			}
		})
	}
}
