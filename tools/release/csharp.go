package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

const csharpDirectory = "bindings/csharp"

// A nativeTarget describes one platform's library in the C# packages.
type nativeTarget struct {
	// runtimeID is NuGet's name for the platform, and libraryPath is relative to an installed prefix.
	runtimeID, libraryPath string
	// unityOS and unityBuildTarget are empty if the Unity package omits this file. For macOS it has a
	// universal binary instead.
	unityOS, unityBuildTarget string
}

var nativeTargets = map[platform]nativeTarget{
	"darwin/amd64":  {"osx-x64", "lib/libpunch.dylib", "", ""},
	"darwin/arm64":  {"osx-arm64", "lib/libpunch.dylib", "", ""},
	"linux/amd64":   {"linux-x64", "lib/libpunch.so", "Linux", "Linux64"},
	"linux/arm64":   {"linux-arm64", "lib/libpunch.so", "", ""},
	"windows/amd64": {"win-x64", "bin/punch.dll", "Windows", "Win64"},
}

// getPackagePath returns the library's path in the packages.
func (t nativeTarget) getPackagePath() string {
	return path.Join("runtimes", t.runtimeID, "native", path.Base(t.libraryPath))
}

var semanticVersion = regexp.MustCompile(`^v?(\d+\.\d+\.\d+(?:-[A-Za-z\d.-]+)?)$`)

// formatPackageVersion returns version as the semantic version that NuGet, Unity and npm require. Any other
// version, such as a commit hash, becomes a prerelease of 0.0.0.
func formatPackageVersion(version string) string {
	if match := semanticVersion.FindStringSubmatch(version); match != nil {
		return match[1]
	}
	return "0.0.0-dev-" + strings.NewReplacer(".", "-", "+", "-", "_", "-").Replace(version)
}

// buildCSharpPackages writes to outputDirectory the NuGet and Unity packages, which contain the same
// assembly and the native libraries for platforms.
func buildCSharpPackages(outputDirectory, version string, platforms []platform) error {
	if _, err := exec.LookPath("dotnet"); err != nil {
		return fmt.Errorf("the C# packages need the .NET SDK: %w", err)
	}
	stagingDir, err := os.MkdirTemp("", "punchthrough-csharp")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stagingDir)
	contentDir, artifactsDir := filepath.Join(stagingDir, "content"), filepath.Join(stagingDir, "artifacts")
	for _, p := range platforms {
		if err := (builder{p, version}).addNativeLibrary(contentDir, filepath.Join(stagingDir, "prefix")); err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
	}
	if err := (builder{platforms[0], version}).addLicences(contentDir, []string{libraryPackage}); err != nil {
		return err
	}
	packageVersion := formatPackageVersion(version)
	// MSBuild reads properties from the environment too, where a path needs no escaping.
	pack := exec.Command("dotnet", "pack", csharpDirectory+"/Punchthrough", "--disable-build-servers", "--output", outputDirectory,
		"--artifacts-path", artifactsDir, "-p:Version="+packageVersion)
	pack.Env = append(os.Environ(), "ContentDirectory="+contentDir)
	if _, err := runCommand(pack); err != nil {
		return err
	}
	fmt.Println(filepath.Join(outputDirectory, "Punchthrough."+packageVersion+".nupkg"))
	return buildUnityPackage(outputDirectory, contentDir, filepath.Join(artifactsDir, "bin/Punchthrough/release"), packageVersion)
}

// addNativeLibrary builds the library in the scratch directory prefix, and copies it to contentDir.
func (b builder) addNativeLibrary(contentDir, prefix string) error {
	target, ok := nativeTargets[b.platform]
	if !ok {
		return errors.New("the C# packages have no native library for this platform")
	}
	return cmp.Or(b.installLibrary(prefix), copyFile(contentDir, target.getPackagePath(), filepath.Join(prefix, target.libraryPath)))
}
