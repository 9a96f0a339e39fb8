package certs_test

import (
	"context"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/platform/queue"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestIssueClientCerts_RejectsReplyWithoutCertificates(t *testing.T) {
	calls := &inProcessRPCTransport{}
	config := certstest.NewHostConfig(t, storetest.OpenSQLite(t), calls, t.TempDir())
	authority := must.Get(certs.Open(t.Context(), config)).TrustList().IssuingAuthority()
	remote := must.Get(certs.Open(t.Context(), newConfigWithoutCAKey(t, config)))
	for _, reply := range []string{`{"error":"as version 1.0 encodes it"}`, `{}`, ``} {
		calls.handlersByMethod.Store("sign."+authority.ID, queue.RequestHandler(func(context.Context, []byte) []byte { return []byte(reply) }))
		if _, _, err := remote.IssueClientCerts(t.Context(), newClientCertRequest("bed-1")); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("the reply %q gave %v, expected advice to upgrade", reply, err)
		}
	}
}
