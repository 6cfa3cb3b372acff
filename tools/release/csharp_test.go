package main

import "testing"

func TestPackageVersionIsSemantic(t *testing.T) {
	for version, expected := range map[string]string{
		"v1.2.3": "1.2.3", "v1.2.3-4-g056f929-dirty": "1.2.3-4-g056f929-dirty", "0561929": "0.0.0-dev-0561929", "v1.02_x+y": "0.0.0-dev-v1-02-x-y",
	} {
		if got := formatPackageVersion(version); got != expected {
			t.Errorf("formatPackageVersion(%q) = %q; expected %q", version, got, expected)
		}
	}
}
