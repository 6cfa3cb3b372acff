// Package cgroup reads the CPU quota and throttling of this process from Linux control groups, version 1 or 2.
package cgroup

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
)

// CPUStats describes the strictest CPU quota that applies to a process. It is zero if there is none.
type CPUStats struct {
	// Quota is the CPU time that the group may use in each Period.
	Quota, Period time.Duration
	// PeriodCount counts the periods in which the group ran, and ThrottledCount those in which it used all of Quota.
	PeriodCount, ThrottledCount int64
}

// Cores returns the quota as a number of cores, or zero if there is none.
func (s CPUStats) Cores() float64 { return float64(s.Quota) / float64(max(s.Period, 1)) }

// A CPUController is the cgroup of a process that controls its CPU time, with its ancestors.
type CPUController struct {
	root        fs.FS
	directories []string
	isVersion1  bool
}

// FindCPUController locates this process's cgroup in root, which is the file system from "/".
// Without cgroups it returns a controller that reports no quota.
func FindCPUController(root fs.FS) CPUController {
	c := CPUController{root: root}
	group := ""
	for line := range strings.Lines(readText(root, "proc/self/cgroup")) {
		// The fields are the hierarchy's ID, its controllers and the group's path.
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case hasCPUController(fields[1]):
			group, c.isVersion1 = fields[2], true
		case fields[0] == "0" && !c.isVersion1:
			group = fields[2]
		}
	}
	for line := range strings.Lines(readText(root, "proc/self/mountinfo")) {
		if directories := c.listDirectories(line, group); directories != nil {
			c.directories = directories
		}
	}
	return c
}

func hasCPUController(list string) bool { return slices.Contains(strings.Split(list, ","), "cpu") }

// listDirectories returns the directories of group and its visible ancestors, if line of mountinfo
// (proc_pid_mountinfo(5)) mounts them.
func (c CPUController) listDirectories(line, group string) (directories []string) {
	before, after, _ := strings.Cut(line, " - ")
	mount, source := strings.Fields(before), strings.Fields(after)
	if len(mount) < 5 || len(source) < 3 || group == "" {
		return nil
	}
	isController := c.isVersion1 && source[0] == "cgroup" && hasCPUController(source[2]) || !c.isVersion1 && source[0] == "cgroup2"
	relative, isVisible := strings.CutPrefix(group+"/", strings.TrimSuffix(mount[3], "/")+"/")
	if !isController || !isVisible {
		return nil
	}
	for relative = path.Clean("/" + relative); ; relative = path.Dir(relative) {
		directories = append(directories, path.Join(".", mount[4], relative))
		if relative == "/" {
			return directories
		}
	}
}

// ReadStats returns the current quota and counters. A quota that cannot be read counts as none.
func (c CPUController) ReadStats() (stats CPUStats) {
	strictest := ""
	for _, directory := range c.directories {
		if limit := c.readQuota(directory); limit.Quota > 0 && (strictest == "" || limit.Cores() < stats.Cores()) {
			stats, strictest = limit, directory
		}
	}
	if strictest == "" {
		return stats
	}
	for line := range strings.Lines(readText(c.root, path.Join(strictest, "cpu.stat"))) {
		// A line with another name leaves the counter unchanged.
		_, _ = fmt.Sscanf(line, "nr_periods %d", &stats.PeriodCount)
		_, _ = fmt.Sscanf(line, "nr_throttled %d", &stats.ThrottledCount)
	}
	return stats
}

// readQuota returns the Quota and Period of the group in directory, or zero if it has none.
func (c CPUController) readQuota(directory string) CPUStats {
	var text string
	if c.isVersion1 {
		text = readText(c.root, path.Join(directory, "cpu.cfs_quota_us")) + " " + readText(c.root, path.Join(directory, "cpu.cfs_period_us"))
	} else {
		text = readText(c.root, path.Join(directory, "cpu.max"))
	}
	var quota, period int64
	if _, err := fmt.Sscan(text, &quota, &period); err != nil || quota <= 0 || period <= 0 {
		return CPUStats{} // no limit is "max" in version 2, and -1 in version 1
	}
	return CPUStats{Quota: time.Duration(quota) * time.Microsecond, Period: time.Duration(period) * time.Microsecond}
}

// readText returns the contents of the file name, or "" if it cannot be read.
func readText(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return string(data)
}
