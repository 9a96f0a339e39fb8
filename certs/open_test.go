package certs_test

import (
	"context"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/wardwire/wardwire/certs"
	"github.com/wardwire/wardwire/certs/certstest"
	"github.com/wardwire/wardwire/internal/platform/store"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestOpen_CreatesAndThenReusesCAAndServerCertificate(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		c := certstest.NewStandaloneConfig(t, db)
		c.ExtraHostnames = []string{"Hub.Example.org", "10.1.2.3"}
		first := must.Get(certs.Open(t.Context(), c))
		for _, host := range []string{"localhost", "127.0.0.1", "::1", must.Get(os.Hostname()), "hub.example.org", "10.1.2.3"} {
			if err := verifyServerCertificate(first, readCABundle(c.DataDirectory), host); err != nil {
				t.Errorf("%s: %v", host, err)
			}
		}
		if names := must.Get(first.GetCertificate(nil)).Leaf.DNSNames; !slices.Contains(names, "10.1.2.3") {
			t.Errorf("mbedTLS 2 would not find the address in %v", names)
		}
		for _, file := range append(listCAKeyFiles(c.DataDirectory), filepath.Join(c.DataDirectory, "pki", "server.pem")) {
			if mode := must.Get(os.Stat(file)).Mode().Perm(); mode != 0o600 && runtime.GOOS != "windows" {
				t.Errorf("%s has mode %o", file, mode)
			}
		}

		second := must.Get(certs.Open(t.Context(), newSameSiteConfig(t, c, c.DataDirectory)))
		if !must.Get(second.GetCertificate(nil)).Leaf.Equal(must.Get(first.GetCertificate(nil)).Leaf) || len(listCAKeyFiles(c.DataDirectory)) != 1 {
			t.Error("a restart made new certificates")
		}
		renamed := newSameSiteConfig(t, c, c.DataDirectory)
		renamed.ExtraHostnames = []string{"new.example.org"}
		if err := verifyServerCertificate(must.Get(certs.Open(t.Context(), renamed)), readCABundle(c.DataDirectory), "new.example.org"); err != nil {
			t.Errorf("a name added later: %v", err)
		}
	})
}

func openPKIsConcurrently(t *testing.T, configs []certs.Config) ([]*certs.PKI, []error) {
	opened, errs := make([]*certs.PKI, len(configs)), make([]error, len(configs))
	var all sync.WaitGroup
	for i, c := range configs {
		all.Go(func() { opened[i], errs[i] = certs.Open(t.Context(), c) })
	}
	all.Wait()
	return opened, errs
}

func TestOpen_ConcurrentProcessesShareOneCA(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		c := certstest.NewStandaloneConfig(t, db)
		opened, errs := openPKIsConcurrently(t, []certs.Config{c, newSameSiteConfig(t, c, c.DataDirectory), newSameSiteConfig(t, c, c.DataDirectory), newSameSiteConfig(t, c, c.DataDirectory)})
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
		for _, pki := range opened {
			if err := verifyServerCertificate(pki, readCABundle(c.DataDirectory), "localhost"); err != nil || len(listCAKeyFiles(c.DataDirectory)) != 1 {
				t.Errorf("%d keys; %v", len(listCAKeyFiles(c.DataDirectory)), err)
			}
		}
	})
}

// commitHookStore wraps a RecordStore and replaces the Commit method with commitOverride, so that a
// test can delay or fail a commit.
type commitHookStore struct {
	store.RecordStore
	commitOverride func(context.Context, []store.Record) error
}

func (h commitHookStore) Commit(ctx context.Context, writes []store.Record) error {
	return h.commitOverride(ctx, writes)
}

func TestOpen_ConcurrentFirstStartRequiresSecondHostToJoin(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		var bothMadeAKey sync.WaitGroup
		bothMadeAKey.Add(2)
		c := certstest.NewStandaloneConfig(t, commitHookStore{db, func(ctx context.Context, writes []store.Record) error {
			bothMadeAKey.Done()
			bothMadeAKey.Wait()
			return db.Commit(ctx, writes)
		}})
		configs := []certs.Config{c, newSameSiteConfig(t, c, t.TempDir())}
		_, errs := openPKIsConcurrently(t, configs)
		loser := 0
		if errs[0] == nil {
			loser = 1
		}
		must.ErrorContains(t, errs[loser], "wardwire join")
		if errs[1-loser] != nil || len(listCAKeyFiles(configs[loser].DataDirectory)) != 0 {
			t.Errorf("the winner got %v, and the loser kept %v", errs[1-loser], listCAKeyFiles(configs[loser].DataDirectory))
		}
		_, err := certs.Open(t.Context(), newSameSiteConfig(t, c, t.TempDir()))
		must.ErrorContains(t, err, "wardwire join")
	})
}

func TestOpen_CompletesInterruptedFirstStart(t *testing.T) {
	for name, committed := range map[string]bool{"before the store has the CA": false, "after": true} {
		t.Run(name, func(t *testing.T) {
			storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
				c := certstest.NewStandaloneConfig(t, db)
				ctx, crash := context.WithCancel(t.Context())
				defer crash()
				crashing := c
				crashing.DB = commitHookStore{db, func(ctx context.Context, writes []store.Record) error {
					if committed {
						must.PanicOnError(db.Commit(ctx, writes))
					}
					crash()
					return context.Canceled
				}}
				if _, err := certs.Open(ctx, crashing); err == nil {
					t.Fatal("the interrupted first start succeeded")
				}
				must.PanicOnError(os.WriteFile(filepath.Join(c.DataDirectory, ".ca.crt.1"), []byte("-----BEGIN CERT"), 0o600))

				pki := must.Get(certs.Open(t.Context(), c))
				if err := verifyServerCertificate(pki, readCABundle(c.DataDirectory), "localhost"); err != nil || len(listCAKeyFiles(c.DataDirectory)) != 1 {
					t.Errorf("%d keys; %v", len(listCAKeyFiles(c.DataDirectory)), err)
				}
			})
		})
	}
}

func TestOpen_RejectsMismatchedOrDamagedDirectory(t *testing.T) {
	site := func() certs.Config {
		c := certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))
		must.Get(certs.Open(t.Context(), c))
		return c
	}
	open := func(c certs.Config) error {
		_, err := certs.Open(t.Context(), c)
		return err
	}
	ours, theirs := site(), site()
	before := readCABundle(theirs.DataDirectory)
	must.ErrorContains(t, open(newSameSiteConfig(t, ours, theirs.DataDirectory)), "is not this store's")
	if !readCABundle(theirs.DataDirectory)[0].Equal(before[0]) {
		t.Error("the refused directory's ca.crt was changed")
	}

	joined := newConfigWithoutCAKey(t, ours)
	joined.DB = storetest.OpenSQLite(t)
	must.ErrorContains(t, open(joined), "this store has no CA")

	misnamed := newSameSiteConfig(t, ours, ours.DataDirectory)
	misnamed.ExtraHostnames = []string{"hub.example.org:8883"}
	must.ErrorContains(t, open(misnamed), "no scheme or port")

	must.PanicOnError(os.WriteFile(listCAKeyFiles(theirs.DataDirectory)[0], nil, 0o600))
	must.ErrorContains(t, open(newSameSiteConfig(t, theirs, theirs.DataDirectory)), "is damaged")

	must.PanicOnError(os.WriteFile(filepath.Join(ours.DataDirectory, "pki", "format"), []byte("2\n"), 0o600))
	must.ErrorContains(t, open(newSameSiteConfig(t, ours, ours.DataDirectory)), "upgrade")
}

func TestOpen_RestoresUnretiredCAsToEmptyStore(t *testing.T) {
	c := certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))
	pki := certstest.StartPKI(t, c)
	retired := pki.TrustList().IssuingAuthority()
	replaced := must.Get(pki.ReplaceCA(t.Context(), certs.Replacement{}))
	issuing := must.Get(pki.ReplaceCA(t.Context(), certs.Replacement{}))
	must.PanicOnError(pki.RetireCA(t.Context(), retired.ID))
	must.Get(certs.Open(t.Context(), newSameSiteConfig(t, c, c.DataDirectory))) // Open updates ca.crt

	moved := must.Get(certs.Open(t.Context(), certstest.NewHostConfig(t, storetest.OpenSQLite(t), c.RPCTransport, c.DataDirectory))).TrustList()
	if len(moved.Authorities) != 2 || moved.ServerCertAuthority().ID != replaced.ID || moved.IssuingAuthority().ID != issuing.ID {
		t.Errorf("got %d authorities, serving %s and issuing %s", len(moved.Authorities), moved.ServerCertAuthority().ID, moved.IssuingAuthority().ID)
	}
}

func TestBackupFiles_RestoreAllKeysOrNothing(t *testing.T) {
	storetest.RunOnEachBackEnd(t, func(t *testing.T, db store.Store) {
		c := certstest.NewStandaloneConfig(t, db)
		pki := certstest.StartPKI(t, c)
		must.Get(pki.ReplaceCA(t.Context(), certs.Replacement{}))
		files := must.Get(certs.ReadBackupFiles(t.Context(), c.DataDirectory, db))
		_, err := certs.ReadBackupFiles(t.Context(), newConfigWithoutCAKey(t, c).DataDirectory, db)
		must.ErrorContains(t, err, "back up from the host that holds it")

		restored := filepath.Join(t.TempDir(), "restored")
		must.PanicOnError(certs.RestoreBackupFiles(t.Context(), restored, files))
		must.PanicOnError(certs.RestoreBackupFiles(t.Context(), restored, files))
		back := must.Get(certs.Open(t.Context(), newSameSiteConfig(t, c, restored)))
		if err := verifyServerCertificate(back, pki.TrustList().CABundle(), "localhost"); err != nil || len(listCAKeyFiles(restored)) != 2 {
			t.Errorf("%d keys; %v", len(listCAKeyFiles(restored)), err)
		}

		other := certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))
		must.Get(certs.Open(t.Context(), other))
		must.ErrorContains(t, certs.RestoreBackupFiles(t.Context(), other.DataDirectory, files), "has another CA")

		files["../elsewhere"] = []byte("not a key")
		empty := t.TempDir()
		must.ErrorContains(t, certs.RestoreBackupFiles(t.Context(), empty, files), "is damaged")
		if left := must.Get(os.ReadDir(empty)); len(left) > 0 {
			t.Errorf("a damaged set left %v", left)
		}
	})
}

func TestReadBackupFiles_SkipsLostKey(t *testing.T) {
	c := certstest.NewStandaloneConfig(t, storetest.OpenSQLite(t))
	pki := certstest.StartPKI(t, c)
	must.PanicOnError(os.Remove(listCAKeyFiles(c.DataDirectory)[0]))
	must.Get(pki.ReplaceCA(t.Context(), certs.Replacement{IsCurrentKeyLost: true}))

	restored := t.TempDir()
	must.PanicOnError(certs.RestoreBackupFiles(t.Context(), restored, must.Get(certs.ReadBackupFiles(t.Context(), c.DataDirectory, c.DB))))
	back := must.Get(certs.Open(t.Context(), newSameSiteConfig(t, c, restored)))
	if err := verifyChain(mustIssueClientCerts(t, back, newClientCertRequest("bed-1"))[0], readCABundle(c.DataDirectory), x509.ExtKeyUsageClientAuth, ""); err != nil {
		t.Error(err)
	}
}
