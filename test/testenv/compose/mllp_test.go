package compose

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/testenv"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestLoadProject_MLLPOverridePublishesOnlyHL7Listener(t *testing.T) {
	project := must.Get(LoadProject(t.Context(), testenv.FindRepositoryRoot(t), "scripts/deploy/compose.mllp.yml"))
	hl7 := project.Services["hl7"]
	must.Equal(t, len(hl7.Ports), 1)
	must.Equal(t, []any{hl7.Ports[0].Published, hl7.Ports[0].Target}, []any{"2575", uint32(2575)})
	must.Equal(t, *hl7.Environment["WARDWIRE_MLLP"], ":2575")
	must.Equal(t, *hl7.Environment["WARDWIRE_MONGO"], "file:/secrets/mongo.url")
	if _, isSet := project.Services["hub"].Environment["WARDWIRE_MLLP"]; isSet {
		t.Error("the hub service also has WARDWIRE_MLLP")
	}
}

func TestCheckout_ScriptsKeepLineFeedsUnderAutoCRLF(t *testing.T) {
	command := exec.Command(testenv.FindProgram(t, "git"), "-c", "core.autocrlf=true", "cat-file", "--filters", "HEAD:scripts/deploy/secrets.sh")
	command.Dir = testenv.FindRepositoryRoot(t)
	script := string(must.Get(command.Output()))
	if !strings.HasPrefix(script, "#!/bin/sh\n") || strings.Contains(script, "\r") {
		t.Errorf("a Windows checkout of secrets.sh begins %.20q", script)
	}
}
