package bench

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// usageByProcess maps a process name to its resource usage. It is read from Linux's /proc, and is
// empty on other systems.
type usageByProcess map[string]processUsage

type processUsage struct {
	cpuTime       time.Duration
	residentBytes int
}

// sampleProcessUsage returns the cumulative CPU time and current memory of this process and its
// descendants.
func sampleProcessUsage() usageByProcess {
	all := usageByProcess{}
	var visit func(pid string)
	visit = func(pid string) {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		if err != nil {
			return
		}
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+2:]))
		field := func(n int) int { value, _ := strconv.Atoi(fields[n-3]); return value } // fields are numbered as in proc(5)
		if name := getProcessName(pid); name != "" {
			const tick = 10 * time.Millisecond
			all[name] = processUsage{all[name].cpuTime + time.Duration(field(14)+field(15))*tick, all[name].residentBytes + field(24)*os.Getpagesize()}
		}
		lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
		for _, list := range lists {
			children, _ := os.ReadFile(list) // the thread may have exited
			for child := range strings.FieldsSeq(string(children)) {
				visit(child)
			}
		}
	}
	visit(strconv.Itoa(os.Getpid()))
	return all
}

func getProcessName(pid string) string {
	command, _ := os.ReadFile("/proc/" + pid + "/cmdline") // the process may have exited
	program, _, _ := strings.Cut(string(command), "\x00")
	switch name := filepath.Base(program); {
	case pid == strconv.Itoa(os.Getpid()):
		return "generator"
	case name == "beam.smp":
		return "rabbitmq"
	case strings.HasPrefix(name, "wardwire"):
		return "wardwire"
	case name == "mongod", name == "mosquitto", helperProgramsByName[name] != nil:
		return name
	}
	return ""
}

// waitUntilCPUIdle waits, for at most 16 seconds, until the benchmark's processes together use
// under a tenth of a core, so that a run's measurements exclude startup and the previous run.
func waitUntilCPUIdle() {
	const period = 2 * time.Second
	getTotalCPUTime := func() (total time.Duration) {
		for _, c := range sampleProcessUsage() {
			total += c.cpuTime
		}
		return total
	}
	for range 8 {
		before := getTotalCPUTime()
		if time.Sleep(period); getTotalCPUTime()-before < period/10 {
			return
		}
	}
}

// resourceUsageMeter measures CPU time and peak memory from its start until stop is called.
type resourceUsageMeter struct {
	stopRequested chan struct{}
	finalUsage    chan usageByProcess
}

func startResourceUsageMeter() resourceUsageMeter {
	m, first := resourceUsageMeter{make(chan struct{}), make(chan usageByProcess)}, sampleProcessUsage()
	go func() {
		used := usageByProcess{}
		for last := false; !last; {
			select {
			case <-m.stopRequested:
				last = true
			case <-time.After(500 * time.Millisecond):
			}
			for name, now := range sampleProcessUsage() {
				used[name] = processUsage{now.cpuTime - first[name].cpuTime, max(now.residentBytes, used[name].residentBytes)}
			}
		}
		m.finalUsage <- used
	}()
	return m
}

func (m resourceUsageMeter) stop() usageByProcess {
	close(m.stopRequested)
	return <-m.finalUsage
}
