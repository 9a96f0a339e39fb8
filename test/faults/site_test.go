package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/cli/provision"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/test/sitetest"
	"github.com/wardwire/wardwire/test/testenv"
)

const allRolesCommaSeparated = "hub,writer,monitor,lookup,api"

var allServerRoleNames = strings.Split(allRolesCommaSeparated, ",")

// multiProcessSite is a set of server processes, with one TCP load balancer in front of the hubs
// and another in front of the APIs. The embedded Site sends its API requests through the API load
// balancer.
type multiProcessSite struct {
	*sitetest.Site
	backEnds            sitetest.BackEnds
	mqttProxy, apiProxy *testenv.Proxy
	processes           []*serverProcessWithRoles
	processesMu         sync.Mutex // held to modify processes, and to read it from another goroutine
}

type serverProcessWithRoles struct {
	*sitetest.Process
	commaSeparatedRoles string
}

// startMultiProcessSite starts one server process for each element of rolesPerProcess, and waits
// until all are ready. Each element is a comma-separated list of roles.
func startMultiProcessSite(t testing.TB, b sitetest.BackEnds, dir string, rolesPerProcess ...string) *multiProcessSite {
	s := &multiProcessSite{Site: &sitetest.Site{T: t, DataDirectory: dir}, backEnds: b}
	for _, roles := range rolesPerProcess {
		s.addProcess(roles, b).Start()
	}
	s.waitUntilAllReady()

	var hubs, apis []string
	for _, p := range s.listProcessesWithRole("hub") {
		hubs = append(hubs, p.MQTTAddr)
	}
	for _, p := range s.listProcessesWithRole("api") {
		apis = append(apis, strings.TrimPrefix(p.BaseURL, "http://"))
	}
	s.mqttProxy = testenv.NewProxy(t, hubs...)
	s.apiProxy = testenv.NewProxy(t, apis...)
	s.Site = s.listProcessesWithRole("api")[0].WithProxy(s.apiProxy.Addr())
	s.MQTTAddr = s.mqttProxy.Addr()
	return s
}

// addProcess adds a process with roles to the site, and returns it without starting it.
func (s *multiProcessSite) addProcess(roles string, b sitetest.BackEnds) *serverProcessWithRoles {
	p := &serverProcessWithRoles{sitetest.NewProcess(s.T, b, s.DataDirectory, "--roles", roles), roles}
	s.processesMu.Lock()
	defer s.processesMu.Unlock()
	s.processes = append(s.processes, p)
	return p
}

// removeProcess stops p and removes it from the site.
func (s *multiProcessSite) removeProcess(p *serverProcessWithRoles) {
	p.Stop()
	s.processesMu.Lock()
	defer s.processesMu.Unlock()
	s.processes = slices.DeleteFunc(s.processes, func(other *serverProcessWithRoles) bool { return other == p })
}

func (s *multiProcessSite) listProcesses() []*serverProcessWithRoles {
	s.processesMu.Lock()
	defer s.processesMu.Unlock()
	return slices.Clone(s.processes)
}

func (s *multiProcessSite) listProcessesWithRole(role string) []*serverProcessWithRoles {
	return slices.DeleteFunc(s.listProcesses(), func(p *serverProcessWithRoles) bool { return !strings.Contains(p.commaSeparatedRoles, role) })
}

func (s *multiProcessSite) waitUntilAllReady() {
	s.T.Helper()
	for _, p := range s.listProcesses() {
		p.WaitUntilReady()
	}
}

func (s *multiProcessSite) waitUntil(description string, condition func() bool) {
	s.T.Helper()
	testenv.WaitUntil(s.T, description, condition)
}

// addWard creates a ward of bedCount beds, each with a patient and a device.
func (s *multiProcessSite) addWard(id string, bedCount int) []provision.ProvisionedBed {
	s.T.Helper()
	patients := make([]ward.Demographics, bedCount)
	for i := range patients {
		patients[i] = ward.Demographics{MRN: fmt.Sprint(id, "-", i), FamilyName: "Okafor", GivenName: "Sam"}
	}
	beds, err := provision.CreatePopulatedWard(s.T.Context(), s.Client, ward.Ward{ID: id, Name: id}, patients, time.Now().Add(-time.Minute))
	s.RequireNoError(err)
	return beds
}

// runInBackground runs f in a goroutine, and makes the test's cleanup wait for it to return.
func runInBackground(t testing.TB, f func()) {
	var running sync.WaitGroup
	running.Go(f)
	t.Cleanup(running.Wait)
}

// sleepUnlessTestEnds sleeps for d. It returns false if the test ends first.
func sleepUnlessTestEnds(t testing.TB, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-t.Context().Done():
		return false
	}
}
