package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const (
	godotAddonPath = "addons/punchthrough"
	sidecarPackage = "./cmd/punch"
)

// buildGodotArchives writes to dir an archive for each major version of Godot: the sample project with the addon, and
// punch for each of platforms. It passes each archive to record.
func buildGodotArchives(dir, version string, platforms []platform, record func(name string, archive []byte)) error {
	platforms = slices.DeleteFunc(slices.Clone(platforms), func(p platform) bool { return p == browserPlatform })
	if len(platforms) == 0 {
		return nil
	}
	stagingDir, err := os.MkdirTemp("", "punchthrough-godot")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stagingDir)
	// sharedDir has the files of the addon that are the same for each version.
	sharedDir := filepath.Join(stagingDir, "shared")
	for _, p := range platforms {
		b := builder{p, version}
		platformDir := filepath.Join(sharedDir, "bin", b.targetOS()+"-"+b.targetArch())
		if err := errors.Join(b.addLicences(platformDir, []string{sidecarPackage}), b.goBuild("", "-o", platformDir, sidecarPackage)); err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
	}
	for _, engine := range []string{"godot3", "godot4"} {
		projectDir := filepath.Join(stagingDir, engine)
		addonDir := filepath.Join(projectDir, godotAddonPath)
		err := errors.Join(
			os.CopyFS(projectDir, os.DirFS("bindings/godot/"+engine)), os.CopyFS(addonDir, os.DirFS(sharedDir)),
			copyFile(addonDir, "LICENSE", "LICENSE"), copyFile(addonDir, "godot.md", "docs/godot.md"), copyFile(addonDir, "sidecar.md", "docs/sidecar.md"),
		)
		if err != nil {
			return err
		}
		// Godot's installers take only zip archives, which are Windows's format.
		name, archive, err := createArchive(projectDir, fmt.Sprintf("punchthrough-%s-%s", engine, version), "windows/amd64")
		if err := errors.Join(err, writeFile(dir, name, archive)); err != nil {
			return err
		}
		record(name, archive)
		fmt.Println(filepath.Join(dir, name))
	}
	return nil
}
