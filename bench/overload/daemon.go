//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/punchthrough-net/punchthrough/bench/internal/measure"
	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
)

const (
	// A t2.micro's baseline is tenthOfCore in each quotaPeriod.
	tenthOfCore, quotaPeriod = 10 * time.Millisecond, 100 * time.Millisecond
	noQuota                  = 0

	cgroupVersion1Root, cgroupVersion2Root = "/sys/fs/cgroup/cpu", "/sys/fs/cgroup"
)

// A daemon is rendezvousd or relayd on one core, in a cgroup of its own.
type daemon struct {
	// address is its UDP and TCP address. url is set only for rendezvousd.
	address, url     string
	command          []string
	cgroup           string
	isCgroupVersion1 bool
	process          measure.Process
	quota            time.Duration
}

// newDaemon returns the program in the directory given on the command line, with args. It has not started.
func newDaemon(program string, args ...string) *daemon {
	address, release, err := testenv.Reserve()
	measure.Check(err)
	d := &daemon{address: address.String()}
	d.command = append([]string{
		"taskset", "-c", strconv.Itoa(serverCore), filepath.Join(binDirectory, program),
		"--listen", d.address, "--state-dir", measure.TempDir(), "--admin", "127.0.0.1:0", "--log-level", "error",
	}, args...)
	_, err = os.Stat(filepath.Join(cgroupVersion1Root, "cpu.cfs_quota_us"))
	d.isCgroupVersion1 = err == nil
	// The high weight gives the daemon its core although the machine runs other programs.
	root, weightName, weight := cgroupVersion2Root, "cpu.weight", "10000"
	if d.isCgroupVersion1 {
		root, weightName, weight = cgroupVersion1Root, "cpu.shares", "102400"
	}
	d.cgroup = measure.Must(os.MkdirTemp(root, "punchthrough-bench"))
	measure.AtExit(func() {
		d.killProcess()
		os.Remove(d.cgroup)
		release()
	})
	d.writeControl(weightName, weight)
	return d
}

func (d *daemon) writeControl(name, value string) {
	measure.Check(os.WriteFile(filepath.Join(d.cgroup, name), []byte(value), 0))
}

// setQuota limits the daemon to quota of CPU time in each quotaPeriod.
func (d *daemon) setQuota(quota time.Duration) {
	d.quota = quota
	version1, version2 := "-1", "max"
	if quota != noQuota {
		version1 = fmt.Sprint(quota.Microseconds())
		version2 = version1
	}
	if d.isCgroupVersion1 {
		d.writeControl("cpu.cfs_period_us", fmt.Sprint(quotaPeriod.Microseconds()))
		d.writeControl("cpu.cfs_quota_us", version1)
	} else {
		d.writeControl("cpu.max", fmt.Sprint(version2, " ", quotaPeriod.Microseconds()))
	}
}

// startProcess runs the daemon inside its cgroup from its first instruction.
func (d *daemon) startProcess() {
	d.process = measure.Start(exec.Command("sh", append([]string{"-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, d.cgroup}, d.command...)...))
}

func (d *daemon) killProcess() {
	if d.process.Cmd != nil {
		d.process.Kill()
	}
}

// stallProcess stops the daemon for duration.
func (d *daemon) stallProcess(duration time.Duration) {
	measure.Check(d.process.Process.Signal(syscall.SIGSTOP))
	time.Sleep(duration)
	measure.Check(d.process.Process.Signal(syscall.SIGCONT))
}

// describeUsage returns the daemon's CPU time and its cgroup's counters, for the log.
func (d *daemon) describeUsage() string {
	counters := strings.Fields(string(measure.Must(os.ReadFile(filepath.Join(d.cgroup, "cpu.stat")))))
	return fmt.Sprint("CPU time ", measure.CPUTime(d.process.Process.Pid).Round(time.Millisecond), "; ", strings.Join(counters, " "))
}
