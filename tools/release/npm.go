package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	npmDirectory = "bindings/js"
	wasmPackage  = "./" + npmDirectory + "/wasm"
	// browserPlatform is the platform whose archive is the npm package.
	browserPlatform platform = "js/wasm"
)

// buildNPMPackage writes the npm package to outputDirectory, and returns the name of its file.
func buildNPMPackage(outputDirectory, version string) (string, error) {
	stagingDir, err := os.MkdirTemp("", "punchthrough-npm")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(stagingDir)
	b, distDir := builder{browserPlatform, version}, filepath.Join(stagingDir, "dist")
	_, compileErr := runCommand(exec.Command(npmDirectory+"/node_modules/.bin/tsc", "--project", npmDirectory+"/tsconfig.build.json", "--outDir", distDir))
	err = errors.Join(compileErr,
		b.goBuild("", "-o", filepath.Join(distDir, "punchthrough.wasm"), wasmPackage),
		b.addGoRuntime(distDir),
		b.addLicences(stagingDir, []string{wasmPackage}),
		copyFile(stagingDir, "README.md", "docs/browser.md"),
		copyFile(stagingDir, "package.json", npmDirectory+"/package.json"),
		os.MkdirAll(outputDirectory, 0o755))
	if err != nil {
		return "", err
	}
	var output []byte
	for _, args := range [][]string{
		{"pkg", "set", "version=" + formatPackageVersion(version)},
		{"pkg", "delete", "scripts", "devDependencies", "devEngines"},
		{"pack", "--silent", "--pack-destination", outputDirectory},
	} {
		command := exec.Command("npm", append(args, "--no-update-notifier")...)
		command.Dir = stagingDir
		output, err = runCommand(command)
		if err != nil {
			return "", err
		}
	}
	name := strings.TrimSpace(string(output))
	fmt.Println(filepath.Join(outputDirectory, name))
	return name, nil
}

// The toolchain's wasm_exec.js, between these, is a module that defines its globals on an object of the caller's.
// src/go_runtime.d.ts declares it.
const (
	goRuntimePrefix = "const realGlobal = globalThis;\nexport function defineGo(scope) {\nlet globalThis = scope;\n"
	goRuntimeSuffix = "const fs = scope.fs;\nglobalThis = realGlobal;\nreturn scope.Go;\n}\n"
)

// addGoRuntime writes go_runtime.js to distDir.
func (b builder) addGoRuntime(distDir string) error {
	goRoot, err := b.goCommand("env", "GOROOT")
	if err != nil {
		return err
	}
	script, err := os.ReadFile(filepath.Join(string(bytes.TrimSpace(goRoot)), "lib/wasm/wasm_exec.js"))
	if err != nil {
		return err
	}
	return writeFile(distDir, "go_runtime.js", slices.Concat([]byte(goRuntimePrefix), script, []byte(goRuntimeSuffix)))
}
