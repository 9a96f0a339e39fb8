package api

import (
	"net/http"
	"net/url"
	"time"
)

// contentSecurityPolicy restricts a page's resources and connections to this server.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; " +
	"connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

const sessionCookieName = "wardwire_session"

// displayCookieMaxAge is the longest cookie lifetime that browsers allow. The server enforces
// expiry, so the cookie only has to survive a wall display's restarts.
const displayCookieMaxAge = 400 * 24 * time.Hour

// crossOriginProtection rejects cross-origin browser requests that change state (CSRF).
var crossOriginProtection = http.NewCrossOriginProtection()

// setSecurityHeaders is middleware that sets the headers which stop a browser from caching a
// response or exposing it to other sites.
func setSecurityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Cache-Control", "no-store")
		h.Set("Content-Security-Policy", contentSecurityPolicy)
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("X-Content-Type-Options", "nosniff")
		next.ServeHTTP(w, r)
	})
}

// newSessionCookie returns the session cookie that holds rc.credentialSecret, or an expired cookie
// if the secret is empty. Only a wall display's cookie persists after the browser closes.
func (s *Server) newSessionCookie(rc *requestContext) http.Cookie {
	c := http.Cookie{
		Name: sessionCookieName, Value: rc.credentialSecret, Path: "/",
		HttpOnly: true, SameSite: http.SameSiteStrictMode, Secure: s.isTLS(rc),
	}
	switch {
	case rc.credentialSecret == "":
		c.MaxAge = -1
	case rc.ExpiresAt == 0:
		c.MaxAge = int(displayCookieMaxAge.Seconds())
	}
	return c
}

// isTLS reports whether the client's connection uses TLS, to this server or to its proxy.
func (s *Server) isTLS(rc *requestContext) bool { return s.IsBehindProxy || rc.request.TLS != nil }

// buildExternalURL returns the URL of path and query, with the scheme and host that the caller
// used.
func (s *Server) buildExternalURL(rc *requestContext, path, query string) url.URL {
	u := url.URL{Scheme: "http", Host: rc.request.Host, Path: path, RawQuery: query}
	if s.isTLS(rc) {
		u.Scheme = "https"
	}
	return u
}

func getCookieValue(r *http.Request, name string) string {
	if cookie, err := r.Cookie(name); err == nil {
		return cookie.Value
	}
	return ""
}
