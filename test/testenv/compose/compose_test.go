package compose

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/access"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestComposeFile_PublishesOnlyProxyPortsAndHasNoPassword(t *testing.T) {
	project, err := LoadProject(t.Context(), testenv.FindRepositoryRoot(t))
	must.NoError(t, err)
	var published, roles, members []string
	for name, s := range project.Services {
		for _, port := range s.Ports {
			published = append(published, name+":"+port.Published)
		}
		for variable, value := range s.Environment {
			if strings.Contains(variable, "PASS") || strings.Contains(variable, "TOKEN") || strings.Contains(*value, "@") {
				t.Errorf("%s has a credential in %s", name, variable)
			}
		}
		for _, v := range s.Volumes {
			if _, err := os.Stat(v.Source); v.Type == "bind" && err != nil {
				t.Errorf("%s mounts what is not there: %v", name, err)
			}
			if v.Source == "secrets" && v.ReadOnly == (name == "secrets") {
				t.Errorf("%s mounts the secrets with the wrong read-only setting", name)
			}
		}
		if s.Restart != "" && (s.HealthCheck == nil || s.HealthCheck.Disable) {
			t.Errorf("%s has no health check", name)
		}
		if slices.Contains(s.Command, "serve") {
			roles = append(roles, strings.TrimPrefix(s.Command[1], "--roles="))
			if s.ContainerName != "" || s.Hostname != "" || !s.ReadOnly {
				t.Errorf("%s cannot be scaled, or can write to its image", name)
			}
		}
		if slices.Contains(s.Command, "--keyFile=/secrets/mongo.key") && slices.Contains(s.Command, "--setParameter=transactionLifetimeLimitSeconds=20") {
			members = append(members, name+":27017")
		}
	}
	for expected, got := range map[string][]string{
		"proxy:8080,proxy:8443,proxy:8883":                      published,
		"api,hl7,hub,lookup,monitor,writer":                     roles,
		*project.Services["mongo-setup"].Environment["MEMBERS"]: members,
		"demo":   project.Services["demo"].Profiles,
		"search": project.Services["search"].Profiles,
	} {
		if slices.Sort(got); strings.Join(got, ",") != expected {
			t.Errorf("got %v, expected %s", got, expected)
		}
	}
}

func TestDockerignore_IncludesEveryRequiredPackage(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "./cmd/wardwire")
	list.Dir = testenv.FindRepositoryRoot(t)
	packages, err := list.Output()
	must.NoError(t, err)
	ignore, err := os.ReadFile(filepath.Join(list.Dir, ".dockerignore"))
	must.NoError(t, err)
	for pkg := range strings.FieldsSeq(string(packages)) {
		path, isInModule := strings.CutPrefix(pkg, "github.com/wardwire/wardwire/")
		if top, _, _ := strings.Cut(path, "/"); isInModule && !slices.Contains(strings.Fields(string(ignore)), "!"+top) {
			t.Errorf(".dockerignore leaves out %s", path)
		}
	}
}

func TestSecretsScript_SecretsAreRandomPrivateAndStable(t *testing.T) {
	testenv.FindProgram(t, "openssl")
	run := func(dir string) (files []string) {
		if output, err := exec.Command("sh", filepath.Join(testenv.FindRepositoryRoot(t), "scripts/deploy/secrets.sh"), dir).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		for _, name := range []string{"mongo.key", "mongo-root.password", "mongo.url", "amqp.url", "rabbitmq.conf", "web/localhost.pem"} {
			text, err := os.ReadFile(filepath.Join(dir, name))
			must.NoError(t, err)
			if info, _ := os.Stat(filepath.Join(dir, name)); info.Mode().Perm() != 0o400 {
				t.Errorf("%s has mode %v", name, info.Mode())
			}
			files = append(files, string(text))
		}
		return files
	}
	dir := t.TempDir()
	first, again, elsewhere := run(dir), run(dir), run(t.TempDir())
	for i := range first {
		if first[i] != again[i] || first[i] == elsewhere[i] {
			t.Errorf("secret %d changed on a second run, or is the same on another site", i)
		}
	}
}

func TestStack_SupportsSignInEnrolmentAndReadings(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("a second replica needs the address 127.0.0.2")
	}
	testenv.FindProgram(t, "haproxy")
	backEnds := sitetest.NewServerBackEnds(t)
	stack, err := StartStack(t.Context(), Config{
		RepositoryRoot: testenv.FindRepositoryRoot(t), WorkDirectory: t.TempDir(), BinaryPath: sitetest.BuildBinary(t),
		AMQPURL: backEnds.AMQPURL, MongoURL: backEnds.MongoURL, ReplicasByRole: map[string]int{"hub": 2, "api": 2},
	})
	must.NoError(t, err)
	defer func() { must.NoError(t, stack.StopAll()) }()
	admin := func(args ...string) string {
		output, err := stack.NewAdminCommand(t.Context(), args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
		return strings.TrimSpace(string(output))
	}
	site := newProxiedSite(t, stack)

	browser := *site.HTTP
	browser.Jar, _ = cookiejar.New(nil)
	_, link, _ := strings.Cut(admin("user", "link"), "\n")
	origin, _, _ := strings.Cut(link, "/api/")
	for _, page := range []string{link, origin + "/api/v1/session"} {
		if response, err := browser.Get(page); err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("signing in: %v, %v", response, err)
		}
	}
	if response, err := site.HTTP.Get(site.BaseURL + "/metrics"); err != nil || response.Body.Close() != nil || response.StatusCode == http.StatusOK {
		t.Errorf("the metrics are published: %v", err)
	}

	out := t.TempDir()
	admin("device", "add", "bed-1", "--out", out)
	pair, err := tls.LoadX509KeyPair(filepath.Join(out, "bed-1.crt"), filepath.Join(out, "bed-1.key"))
	must.NoError(t, err)
	response, err := newClientWithRootCA(t, filepath.Join(out, "ca.crt"), pair).Post(
		"https://"+site.DeviceHTTPSAddr+"/devices/bed-1/readings", "application/json", strings.NewReader(`{"heart_rate": 72}`))
	must.NoError(t, err)
	response.Body.Close()
	site.WaitForReadings("/devices/bed-1", 1)
	admin("backup", filepath.Join(out, "site.backup"))

	// HAProxy has found the second hub and API replicas through DNS, so requests must still succeed
	// after the first replicas stop.
	must.NoError(t, stack.StopReplica("hub", 1))
	must.NoError(t, stack.StopReplica("api", 1))
	site.AddDevice("bed-2").Publish(sitetest.FormatHeartRatePayload(time.Now(), 80))
	site.WaitForReadings("/devices/bed-2", 1)

	must.NoError(t, stack.StartClientService("demo"))
	testenv.WaitUntil(t, "the demo's readings", func() bool {
		devices := sitetest.ListAll[struct{ ID string }](site, "/devices")
		return len(devices) > 2 && len(sitetest.ListAll[any](site, fmt.Sprintf("/devices/%s/readings", devices[2].ID))) > 0
	})
}

func newProxiedSite(t *testing.T, stack *Stack) *sitetest.Site {
	token, err := access.ReadAdminToken(stack.resolveWorkDirectoryPath("data"))
	must.NoError(t, err)
	return &sitetest.Site{
		Client: &apiclient.Client{BaseURL: "https://" + stack.GetLocalAddrForPublishedPort(8080), BearerToken: token, HTTP: newClientWithRootCA(t, stack.resolveWorkDirectoryPath("secrets/web.crt"))},
		T:      t, MQTTAddr: stack.GetLocalAddrForPublishedPort(8883), DeviceHTTPSAddr: stack.GetLocalAddrForPublishedPort(8443),
	}
}

func newClientWithRootCA(t *testing.T, file string, clientCertificates ...tls.Certificate) *http.Client {
	text, err := os.ReadFile(file)
	must.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: clientCertificates}, DisableKeepAlives: true}}
}
