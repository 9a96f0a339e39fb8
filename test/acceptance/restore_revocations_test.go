package acceptance

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/internal/app"
	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv/must"
)

const restoreRevocationsLostWarningText = "MAY WORK AGAIN"

func getSessionStatusWithToken(site *sitetest.Site, token string) int {
	return site.WithToken(token).SendRequest(http.MethodGet, "/api/v1/session", "").Status
}

func TestRestore_KeepsRevocationsMadeAfterBackup(t *testing.T) {
	sitetest.RunOnEachBackEnd(t, func(t *testing.T, b sitetest.BackEnds) {
		previous := sitetest.Start(t, b)
		for _, id := range []string{"kept", "stolen", "rekeyed"} {
			previous.AddDevice(id)
		}
		keptToken := previous.AddToken("kept", "integration").BearerToken
		leakedToken := previous.AddToken("leaked", "integration").BearerToken
		previous.AddUser("leaver", "engineer")
		file := filepath.Join(t.TempDir(), "site.backup")
		previous.MustRunCommand("backup", file)

		previous.MustRunCommand("device", "revoke", "stolen")
		serial := sitetest.ListAll[fleet.Certificate](previous, "/devices/rekeyed/certificates")[0].Serial
		previous.CallAPI(http.MethodPost, "/devices/rekeyed/certificates/"+serial+"/revoke", nil)
		previous.MustRunCommand("token", "revoke", "leaked")
		previous.CallAPI(http.MethodPut, "/users/leaver", sitetest.JSONObject{"role": "engineer", "disabled": true})

		directory := t.TempDir()
		args := []string{"restore", file, "--data", directory} // an embedded store is found by WARDWIRE_DATA
		if b.MongoURL != "" {
			args = append(args, "--previous-mongo", b.MongoURL)
		}
		if output := previous.MustRunCommand(args...); !strings.Contains(output, "from the previous store: 5.") || strings.Contains(output, restoreRevocationsLostWarningText) {
			t.Errorf("restore printed: %s", output)
		}
		site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = directory })
		for id, expected := range map[string]bool{"kept": false, "stolen": true, "rekeyed": true} {
			must.Equal(t, sitetest.ListAll[fleet.Certificate](site, "/devices/"+id+"/certificates")[0].RevokedAt != 0, expected)
			must.Equal(t, site.CallAPI(http.MethodGet, "/devices/"+id, nil)["revoked"] != nil, id == "stolen")
		}
		must.Equal(t, getSessionStatusWithToken(site, keptToken), http.StatusOK)
		must.Equal(t, getSessionStatusWithToken(site, leakedToken), http.StatusUnauthorized)
		must.Equal(t, site.CallAPI(http.MethodGet, "/users/leaver", nil)["disabled"], any(true))
	})
}

func TestRestore_IgnoresAnotherSitesStore(t *testing.T) {
	t.Parallel()
	source := sitetest.Start(t, sitetest.BackEnds{})
	other := sitetest.Start(t, sitetest.BackEnds{})
	token := source.AddToken("kept", "integration").BearerToken
	other.AddToken("kept", "integration")
	file := filepath.Join(t.TempDir(), "site.backup")
	source.MustRunCommand("backup", file)

	directory := t.TempDir()
	_, err := source.RunCommand("restore", file, "--data", directory, "--previous-data", t.TempDir())
	must.ErrorContains(t, err, "--previous-data")
	output := source.MustRunCommand("restore", file, "--data", directory, "--previous-data", other.DataDirectory)
	if !strings.Contains(output, restoreRevocationsLostWarningText) || !strings.Contains(output, "another site's") {
		t.Errorf("restore printed: %s", output)
	}
	site := sitetest.Start(t, sitetest.BackEnds{}, func(c *app.Config) { c.DataDirectory = directory })
	must.Equal(t, getSessionStatusWithToken(site, token), http.StatusOK)
}
