package alertreport

import (
	"strings"
	"testing"
	"time"

	"github.com/wardwire/wardwire/internal/domain/alerts"
	"github.com/wardwire/wardwire/internal/domain/notifications"
	"github.com/wardwire/wardwire/internal/domain/ward"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/services/hl7"
)

func TestBuildMessage_UsesSiteMeasureCodeAndUnit(t *testing.T) {
	catalog := vitals.NewCatalog(
		vitals.Measure{Name: vitals.EtCO2, MeasureSettings: vitals.MeasureSettings{Unit: "kPa", MaxPossible: 25}},
		vitals.Measure{Name: "lactate", MeasureSettings: vitals.MeasureSettings{Unit: "mmol/L", Label: "Lactate", LOINCCode: "2524-7"}},
	)
	sender := NewSender(Config{Site: hl7.Site{TimeZone: time.UTC}, GetCatalog: func() *vitals.Catalog { return catalog }})
	for measure, expected := range map[string]string{
		vitals.EtCO2: "|151708^MDC_CONC_AWAY_CO2_ET^MDC|1.0.0.0.2|9.5|265987^MDC_DIM_KILO_PASCAL^MDC|",
		"lactate_2":  "|2524-7^Lactate^LN|1.0.0.0.2|9.5|266866^MDC_DIM_MILLI_MOLE_PER_L^MDC|",
	} {
		notification := notifications.Notification{Alert: alerts.Alert{Condition: alerts.Breach, Measure: measure, Value: new(9.5)}}
		message := sender.buildMessage(notifications.Message{Notifications: []notifications.Notification{notification}}, ward.Patient{})
		if !strings.Contains(message, expected) {
			t.Errorf("the message for %s is %q, expected it to contain %q", measure, message, expected)
		}
	}
}
