package access_test

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/internal/platform/store/storetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

// realProviderScript starts npm's oidc-provider and prints its issuer. It then removes each
// account that a line of its input names, and echoes the line.
const realProviderScript = `
import { createInterface } from "node:readline";
import { startOidcProvider } from "./test/harness/oidc-provider.js";
console.info = () => {};
const provider = await startOidcProvider();
provider.enable({ url: "https://wardwire.example" });
console.log(provider.issuer);
for await (const accountId of createInterface({ input: process.stdin })) {
  provider.removedAccountIds.add(accountId);
  console.log(accountId);
}`

// startRealOIDCProvider returns the issuer of a new oidc-provider, and a function that removes one
// of its accounts.
func startRealOIDCProvider(t *testing.T) (issuer string, removeAccount func(accountID string)) {
	command := exec.CommandContext(t.Context(), testenv.FindProgram(t, "node"), "--input-type=module", "--eval", realProviderScript)
	command.Dir = filepath.Join(testenv.FindRepositoryRoot(t), "dashboard")
	if _, err := os.Stat(filepath.Join(command.Dir, "node_modules", "oidc-provider")); err != nil {
		t.Skip("run npm ci in dashboard")
	}
	input := must.Get(command.StdinPipe())
	output := bufio.NewScanner(must.Get(command.StdoutPipe()))
	must.NoError(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // the test's context kills it
	readLine := func() string {
		if !output.Scan() {
			t.Fatal("the provider exited")
		}
		return output.Text()
	}
	return readLine(), func(accountID string) {
		must.Get(fmt.Fprintln(input, accountID))
		readLine()
	}
}

func TestSessionRechecker_EndsSessionOfUserRemovedFromRealProvider(t *testing.T) {
	issuer, removeAccount := startRealOIDCProvider(t)
	provider := must.Get(access.NewOIDCProvider(access.OIDCConfig{
		Issuer: issuer, ClientID: "wardwire", ClientSecret: "a-secret", Scopes: []string{"profile"}, GroupsClaim: "groups", GroupRoleMappings: []string{"staff=engineer"},
	}))
	s := startService(t, storetest.OpenSQLite(t))
	rechecker := access.NewSessionRechecker(s, provider, testenv.NewLogger(t))
	var running sync.WaitGroup
	running.Go(func() { _ = rechecker.Run(t.Context()) })
	t.Cleanup(running.Wait)

	browser := &http.Client{Jar: must.Get(cookiejar.New(nil)), CheckRedirect: func(r *http.Request, _ []*http.Request) error {
		if r.URL.Hostname() != "localhost" {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	attempt := access.OIDCSignInAttempt{Secret: rand.Text(), CallbackURL: "https://wardwire.example/api/v1/session/sso/callback"}
	loginPage, err := browser.Get(must.Get(provider.BuildAuthURL(t.Context(), attempt)))
	must.NoError(t, err)
	defer loginPage.Body.Close()
	redirect, err := browser.PostForm(loginPage.Request.URL.String(), url.Values{"person": {"nurse"}})
	must.NoError(t, err)
	defer redirect.Body.Close()
	_, secret, err := s.CompleteSignOn(t.Context(), provider, attempt, must.Get(redirect.Location()).Query(), "here")
	must.NoError(t, err)

	for range 2 { // the second recheck uses the rotated refresh token
		s.AgeSession(t, secret, 5*time.Minute)
		assertAuthentication(t, s, secret, true)
	}
	removeAccount("nurse")
	s.AgeSession(t, secret, 5*time.Minute)
	assertAuthentication(t, s, secret, false)
}
