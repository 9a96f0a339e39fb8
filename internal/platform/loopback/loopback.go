// Package loopback decides whether traffic to a host stays on this machine, and so may be sent
// without TLS.
package loopback

import (
	"net"
	"net/url"
	"strings"
)

// IsLoopbackHost reports whether host is a loopback IP address, or "localhost" in any letter case. It
// returns false for "localhost." and for subdomains of localhost, since a resolver may send those
// to DNS, which can answer with any address.
func IsLoopbackHost(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// IsSecureURL reports whether u is an https URL, or an http URL of a loopback host.
func IsSecureURL(u *url.URL) bool {
	return u.Host != "" && (u.Scheme == "https" || u.Scheme == "http" && IsLoopbackHost(u.Hostname()))
}
