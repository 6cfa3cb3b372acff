// Package firstrelease extracts the source of the first release from the git history,
// for the tests and benchmarks that compare it with the working tree.
package firstrelease

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
)

// Commit is the first release.
const Commit = "056f929a5c1124a234baa37742d2841bb482c462"

// ExtractSource writes the tree of [Commit], from the git repository at moduleRoot, to directory.
func ExtractSource(moduleRoot, directory string) error {
	archive, err := exec.Command("git", "-C", moduleRoot, "archive", "--format=zip", Commit).Output()
	if err != nil {
		return fmt.Errorf("read commit %s from the git history: %w", Commit, err)
	}
	tree, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return err
	}
	return os.CopyFS(directory, tree)
}

// BuildPrograms compiles packages of the module in source into outputDirectory.
// With -trimpath the build cache does not depend on source, which is new in each run.
func BuildPrograms(source, outputDirectory string, packages ...string) error {
	build := exec.Command("go", append([]string{"-C", source, "build", "-trimpath", "-buildvcs=false", "-o", outputDirectory + "/"}, packages...)...)
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build %v in %s: %w\n%s", packages, source, err, output)
	}
	return nil
}
