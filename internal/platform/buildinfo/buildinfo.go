// Package buildinfo says which release a program is. It is apart from package cmdline so that
// libpunch links no flag parser.
package buildinfo

import "runtime/debug"

// release is set by the linker, in what tools/release builds.
var release string

// Version is the release, or else the module's version, which is "(devel)" for
// a build with none.
func Version() string {
	if release != "" {
		return release
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		return build.Main.Version
	}
	return "(devel)"
}
