package traversal

import (
	"net/netip"
	"slices"
	"time"
)

// A carrier may grant a subscriber as few as 240 external ports. A mapping occupies one until it times
// out, even after its socket has closed, and most NATs' timeouts are at most a minute. These limits leave
// 60 ports for other programs and 12 for the endpoint's ordinary flows.
const (
	maxMappings = 168
	// mappingTTL is a minute, plus the time for which a round can refresh a mapping.
	mappingTTL = 65 * time.Second
	// detectionMappings is the number of mappings that a [MappingDetector] creates in a symmetric NAT.
	detectionMappings = MappingSocketCount + 1
	// minRoundMappings is the smallest share, after detection, that makes a round worth its probes.
	minRoundMappings = 24
)

// A mappingBudget counts the NAT mappings that port prediction has created within mappingTTL, for each
// public address that the endpoint has had. The zero value has counted none.
type mappingBudget struct {
	// mappings is in order of expiry.
	mappings []countedMapping
}

type countedMapping struct {
	publicAddr netip.Addr
	expiresAt  time.Time
}

// chargeMappings counts count new mappings on publicAddr at now.
func (b *mappingBudget) chargeMappings(now time.Time, publicAddr netip.Addr, count int) {
	b.mappings = slices.DeleteFunc(b.mappings, func(mapping countedMapping) bool { return !mapping.expiresAt.After(now) })
	for range count {
		b.mappings = append(b.mappings, countedMapping{publicAddr, now.Add(mappingTTL)})
	}
}

// countAvailable returns how many more mappings on publicAddr the budget allows at now.
func (b *mappingBudget) countAvailable(now time.Time, publicAddr netip.Addr) int {
	available := maxMappings
	for _, mapping := range b.mappings {
		if mapping.publicAddr == publicAddr && mapping.expiresAt.After(now) {
			available--
		}
	}
	return max(available, 0)
}

// availableAt returns the time from which the budget allows count more mappings on publicAddr. It may be
// in the past, or zero.
func (b *mappingBudget) availableAt(publicAddr netip.Addr, count int) time.Time {
	for _, mapping := range slices.Backward(b.mappings) {
		if mapping.publicAddr == publicAddr {
			count++
		}
		if count > maxMappings {
			return mapping.expiresAt
		}
	}
	return time.Time{}
}
