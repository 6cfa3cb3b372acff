package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

const (
	unityPackageName = "net.punchthrough.sdk"
	// Unity builds one player for both macOS architectures.
	unityMacOSLibraryPath = "runtimes/osx/native/libpunch.dylib"

	// Unity 2021.2 is the first version with .NET Standard 2.1.
	unityManifest = `{
  "name": %q,
  "version": %q,
  "displayName": "Punchthrough",
  "description": "Lobbies, matchmaking, host migration and NAT traversal for games.",
  "unity": "2021.2",
  "license": "MIT"
}
`
	managedPluginImporter = `PluginImporter:
  serializedVersion: 2
  platformData:
  - first:
      Any:
    second:
      enabled: 1
`
	nativePluginImporter = `PluginImporter:
  serializedVersion: 2
  platformData:
  - first:
      Any:
    second:
      enabled: 0
  - first:
      Editor: Editor
    second:
      enabled: 1
      settings:
        CPU: %[3]s
        DefaultValueInitialized: true
        OS: %[1]s
  - first:
      Standalone: %[2]s
    second:
      enabled: 1
      settings:
        CPU: %[3]s
`
)

// buildUnityPackage turns contentDir, the NuGet package's content, into a tarball for Unity's package manager
// in outputDirectory. assemblyDir contains Punchthrough.dll.
func buildUnityPackage(outputDirectory, contentDir, assemblyDir, version string) error {
	errs := []error{
		os.CopyFS(contentDir, os.DirFS(csharpDirectory+"/unity")),
		copyFile(contentDir, "Runtime/Punchthrough.dll", filepath.Join(assemblyDir, "Punchthrough.dll")),
		copyFile(contentDir, "Runtime/Punchthrough.xml", filepath.Join(assemblyDir, "Punchthrough.xml")),
		writeFile(contentDir, "package.json", fmt.Appendf(nil, unityManifest, unityPackageName, version)),
		addUniversalLibrary(contentDir),
	}
	importersByPath := map[string]string{
		"Runtime/Punchthrough.dll": managedPluginImporter,
		unityMacOSLibraryPath:      fmt.Sprintf(nativePluginImporter, "OSX", "OSXUniversal", "AnyCPU"),
	}
	for _, target := range nativeTargets {
		importersByPath[target.getPackagePath()] = fmt.Sprintf(nativePluginImporter, target.unityOS, target.unityBuildTarget, "x86_64")
		if target.unityOS == "" {
			errs = append(errs, os.RemoveAll(filepath.Join(contentDir, "runtimes", target.runtimeID)))
		}
	}
	if err := errors.Join(append(errs, addMetaFiles(contentDir, importersByPath))...); err != nil {
		return err
	}
	_, archive, err := createArchive(contentDir, "package", "linux/amd64") // selects tar.gz
	if err != nil {
		return err
	}
	name := unityPackageName + "-" + version + ".tgz"
	fmt.Println(filepath.Join(outputDirectory, name))
	return writeFile(outputDirectory, name, archive)
}

// addUniversalLibrary combines the macOS libraries in contentDir, if it has any, into one file.
func addUniversalLibrary(contentDir string) error {
	content := os.DirFS(contentDir)
	names, err := fs.Glob(content, "runtimes/osx-*/native/libpunch.dylib")
	if err != nil || len(names) == 0 {
		return err
	}
	images := make([][]byte, len(names))
	for i, name := range names {
		images[i], err = fs.ReadFile(content, name)
		if err != nil {
			return err
		}
	}
	universal, err := createUniversalBinary(images)
	if err != nil {
		return err
	}
	return writeFile(contentDir, unityMacOSLibraryPath, universal)
}

// addMetaFiles gives everything in contentDir a .meta file, without which Unity ignores an asset of a
// read-only package. Each GUID derives from the path, so it is the same in every version.
func addMetaFiles(contentDir string, importersByPath map[string]string) error {
	return fs.WalkDir(os.DirFS(contentDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		digest := sha256.Sum256([]byte(path.Join(unityPackageName, name)))
		meta := fmt.Appendf(nil, "fileFormatVersion: 2\nguid: %x\n%s", digest[:16], importersByPath[name])
		if entry.IsDir() {
			meta = append(meta, "folderAsset: yes\n"...)
		}
		return writeFile(contentDir, name+".meta", meta)
	})
}
