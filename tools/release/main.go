// Release builds what users download. Run it from the top of the checkout, as
// `make libpunch`, `make dist`, `make npm`, `make godot` and `make csharp` do:
//
//	release [-version V] libpunch DIR [OS/ARCH]   the C library, as a prefix to build against
//	release [-version V] dist DIR [OS/ARCH...]    the archives and their checksums
//	release [-version V] npm DIR                  the npm package, which is also the archive of js/wasm
//	release [-version V] godot DIR [OS/ARCH...]   the Godot addons, which dist builds too
//	release [-version V] csharp DIR [OS/ARCH...]  the NuGet and Unity packages
//
// The same source, version and compilers give the same bytes, except in the NuGet package.
package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
)

var (
	platforms = []platform{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64", "windows/amd64", "windows/arm64", browserPlatform}
	programs  = []string{"./cmd/punch", "./cmd/rendezvousd", "./cmd/relayd", "./examples/dodgeball"}
)

const host = platform(runtime.GOOS + "/" + runtime.GOARCH)

func main() {
	log.SetFlags(0)
	version := flag.String("version", "devel", "what the programs' --version prints")
	flag.Parse()
	if err := runSubcommand(*version, flag.Args()); err != nil {
		log.Fatal("release: ", err)
	}
}

func runSubcommand(version string, args []string) error {
	usage := errors.New("usage: release [-version V] libpunch|dist|npm|godot|csharp DIR [OS/ARCH...]")
	if len(args) < 2 {
		return usage
	}
	if !regexp.MustCompile(`^[\w.+-]+$`).MatchString(version) {
		return fmt.Errorf("the version %q goes in file names, so it must consist of letters, digits and . + - _", version)
	}
	var chosen []platform
	for _, name := range args[2:] {
		chosen = append(chosen, platform(name))
		if !slices.Contains(platforms, platform(name)) {
			return fmt.Errorf("the platform %q is none of %v", name, platforms)
		}
	}
	dir, err := filepath.Abs(args[1])
	switch {
	case err != nil:
		return err
	case args[0] == "libpunch" && len(chosen) <= 1:
		return builder{append(chosen, host)[0], version}.installLibrary(dir)
	case args[0] == "dist" && chosen == nil:
		return buildArchives(dir, version, platforms)
	case args[0] == "dist":
		return buildArchives(dir, version, chosen)
	case args[0] == "npm" && chosen == nil:
		_, err := buildNPMPackage(dir, version)
		return err
	case args[0] == "godot" && chosen == nil:
		return buildGodotArchives(dir, version, platforms, func(string, []byte) {})
	case args[0] == "godot":
		return buildGodotArchives(dir, version, chosen, func(string, []byte) {})
	case args[0] == "csharp" && chosen == nil:
		return buildCSharpPackages(dir, version, slices.Sorted(maps.Keys(nativeTargets)))
	case args[0] == "csharp":
		return buildCSharpPackages(dir, version, chosen)
	default:
		return usage
	}
}

func buildArchives(dir, version string, platforms []platform) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var sums []byte
	addChecksum := func(name string, archive []byte) { sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), name) }
	release := func(b builder, product string, packages []string, fill func(stagingDir string) error) error {
		stagingDir, err := os.MkdirTemp("", "punchthrough-release")
		if err != nil {
			return err
		}
		defer os.RemoveAll(stagingDir)
		if err := errors.Join(fill(stagingDir), b.addDocuments(stagingDir, packages)); err != nil {
			return err
		}
		name, archive, err := createArchive(stagingDir, fmt.Sprintf("%s-%s-%s-%s", product, version, b.targetOS(), b.targetArch()), b.platform)
		if err != nil {
			return err
		}
		addChecksum(name, archive)
		fmt.Println(filepath.Join(dir, name))
		return os.WriteFile(filepath.Join(dir, name), archive, 0o644)
	}
	for _, p := range platforms {
		if p == browserPlatform {
			name, buildErr := buildNPMPackage(dir, version)
			archive, readErr := os.ReadFile(filepath.Join(dir, name))
			if err := cmp.Or(buildErr, readErr); err != nil {
				return fmt.Errorf("%s: %w", p, err)
			}
			addChecksum(name, archive)
			continue
		}
		b := builder{p, version}
		err := release(b, "punchthrough", programs, b.buildPrograms)
		if p.hasLibrary() && err == nil {
			err = release(b, "libpunch", []string{libraryPackage}, func(stagingDir string) error {
				return errors.Join(b.installLibrary(stagingDir), copyExamples(stagingDir))
			})
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
	}
	if err := buildGodotArchives(dir, version, platforms, addChecksum); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644)
}
