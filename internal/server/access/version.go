package access

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// versionPattern matches the leading numbers of a version. Games format the rest freely, so it is
// ignored.
var versionPattern = regexp.MustCompile(`^\s*[vV]?(\d+(?:\.\d+)*)(-)?`)

// parseVersion returns the leading numbers of version, or nil if it has none, and whether a dash
// marks it as a pre-release.
func parseVersion(version string) (numbers []uint64, isPrerelease bool) {
	match := versionPattern.FindStringSubmatch(version)
	if match == nil {
		return nil, false
	}
	for digits := range strings.SplitSeq(match[1], ".") {
		number, _ := strconv.ParseUint(digits, 10, 64) // on overflow, number is the maximum
		numbers = append(numbers, number)
	}
	for len(numbers) > 1 && numbers[len(numbers)-1] == 0 {
		numbers = numbers[:len(numbers)-1]
	}
	return numbers, match[2] != ""
}

// isOlder reports whether version precedes other. A version without a number precedes all that have
// one.
func isOlder(version, other string) bool {
	a, aIsPrerelease := parseVersion(version)
	b, bIsPrerelease := parseVersion(other)
	order := slices.Compare(a, b)
	return order < 0 || order == 0 && aIsPrerelease && !bIsPrerelease
}
