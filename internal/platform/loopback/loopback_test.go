package loopback

import (
	"net/url"
	"testing"

	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestIsSecureURL_AllowsPlainHTTPOnlyOnLoopback(t *testing.T) {
	for address, expected := range map[string]bool{
		"https://example.org":          true,
		"http://localhost:8080":        true,
		"http://LocalHost":             true,
		"http://127.0.0.2":             true,
		"http://[::1]:8080":            true,
		"http://localhost.":            false,
		"http://ward.localhost":        false,
		"http://localhost.example.org": false,
		"http://0.0.0.0":               false,
		"http://192.0.2.1":             false,
		"ftp://localhost":              false,
		"https:///path":                false,
	} {
		if actual := IsSecureURL(must.Get(url.Parse(address))); actual != expected {
			t.Errorf("IsSecureURL(%q) = %t, expected %t", address, actual, expected)
		}
	}
}
