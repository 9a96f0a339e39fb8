package bridge

import (
	"fmt"
	"testing"

	"github.com/wardwire/wardwire/internal/domain/devicealarms"
	"github.com/wardwire/wardwire/internal/vitals"
	"github.com/wardwire/wardwire/test/testenv/must"
)

func TestMarkRoutineRepeats_LeavesListsThatBoundABacklogUnmarked(t *testing.T) {
	var detector alarmRepeatDetector
	var unmarkedSeconds []vitals.Time
	for _, second := range []vitals.Time{1, 2, 3, 4, 9, 10, 11, 6, 7, 12} {
		report := devicealarms.Report{DeviceID: "m1", Time: 1000 * second, IsCompleteList: true}
		for _, r := range detector.markRoutineRepeats([]devicealarms.Report{report}) {
			if !r.IsRoutineRepeat {
				unmarkedSeconds = append(unmarkedSeconds, r.Time/1000)
			}
		}
	}
	must.Equal(t, fmt.Sprintf("%d", unmarkedSeconds), "[1 2 9 11 6 7]")
}
