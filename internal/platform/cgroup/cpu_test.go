package cgroup

import (
	"testing"
	"testing/fstest"
	"time"
)

func TestReadStatsFindsStrictestQuota(t *testing.T) {
	const (
		version1 = "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n38 36 0:34 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
		version2 = "46 36 0:42 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n"
		counters = "usage_usec 5\nnr_periods 40\nnr_throttled 7\nthrottled_usec 900\n"
	)
	limited := CPUStats{Quota: 10 * time.Millisecond, Period: 100 * time.Millisecond, PeriodCount: 40, ThrottledCount: 7}
	for name, test := range map[string]struct {
		files    map[string]string
		expected CPUStats
	}{
		"no cgroups": {},
		"version 1 beside version 2": {map[string]string{
			"proc/self/cgroup": "3:cpuset:/\n1:cpu,cpuacct:/game\n0::/other\n", "proc/self/mountinfo": version1 + version2,
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
			"sys/fs/cgroup/cpu,cpuacct/game/cpu.cfs_quota_us": "10000\n", "sys/fs/cgroup/cpu,cpuacct/game/cpu.cfs_period_us": "100000\n",
			"sys/fs/cgroup/cpu,cpuacct/game/cpu.stat": counters,
		}, limited},
		"version 1 in a container that mounts its own group": {map[string]string{
			"proc/self/cgroup": "1:cpu:/docker/1f\n", "proc/self/mountinfo": "37 36 0:33 /docker/1f /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu\n",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "10000\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n", "sys/fs/cgroup/cpu/cpu.stat": counters,
		}, limited},
		"version 2 in a cgroup namespace": {map[string]string{
			"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": version2, "sys/fs/cgroup/cpu.max": "10000 100000\n", "sys/fs/cgroup/cpu.stat": counters,
		}, limited},
		"version 2 with a stricter parent": {map[string]string{
			"proc/self/cgroup": "0::/slice/unit\n", "proc/self/mountinfo": version2,
			"sys/fs/cgroup/slice/unit/cpu.max": "5000 10000\n", "sys/fs/cgroup/slice/cpu.max": "10000 100000\n", "sys/fs/cgroup/slice/cpu.stat": counters,
		}, limited},
		"version 2 without a quota": {files: map[string]string{
			"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": version2, "sys/fs/cgroup/cpu.max": "max 100000\n", "sys/fs/cgroup/cpu.stat": counters,
		}},
	} {
		root := fstest.MapFS{}
		for path, text := range test.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if stats := FindCPUController(root).ReadStats(); stats != test.expected {
			t.Errorf("%s: stats are %+v; expected %+v", name, stats, test.expected)
		}
	}
}
