//go:build lab && linux

package release

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"debug/macho"
	"encoding/binary"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/punchthrough-net/punchthrough/internal/testing/testenv"
	"github.com/punchthrough-net/punchthrough/test/programs"
)

// The load commands that debug/macho does not decode.
const (
	loadCommandDylibID       macho.LoadCmd = 0x0d
	loadCommandCodeSignature macho.LoadCmd = 0x1d
	loadCommandBuildVersion  macho.LoadCmd = 0x32
)

const installName = "@rpath/libpunch.dylib"

// findLoadCommand returns the bytes of file's first load command of the given kind, after its header.
func findLoadCommand(t *testing.T, file *macho.File, kind macho.LoadCmd) []byte {
	t.Helper()
	for _, command := range file.Loads {
		if raw := command.Raw(); macho.LoadCmd(file.ByteOrder.Uint32(raw)) == kind {
			return raw[8:]
		}
	}
	t.Fatalf("no load command %#x", uint32(kind))
	return nil
}

func checkDylib(t *testing.T, image []byte, expectedCPU macho.Cpu) {
	file := must(macho.NewFile(bytes.NewReader(image)))(t)
	if file.Cpu != expectedCPU || file.Type != macho.TypeDylib {
		t.Errorf("the file is a %v for %v; expected a Dylib for %v", file.Type, file.Cpu, expectedCPU)
	}
	if name := strings.TrimRight(string(findLoadCommand(t, file, loadCommandDylibID)[16:]), "\x00"); name != installName {
		t.Errorf("the install name is %q; expected %q", name, installName)
	}
	if minimum := file.ByteOrder.Uint32(findLoadCommand(t, file, loadCommandBuildVersion)[4:]); minimum != 13<<16 {
		t.Errorf("the minimum macOS version is %#06x; expected 13.0.0", minimum)
	}
	expectedLibraries := []string{
		"/System/Library/Frameworks/CoreFoundation.framework/Versions/A/CoreFoundation",
		"/System/Library/Frameworks/Security.framework/Versions/A/Security",
		"/usr/lib/libSystem.B.dylib", "/usr/lib/libresolv.9.dylib",
	}
	if libraries := slices.Sorted(slices.Values(must(file.ImportedLibraries())(t))); !slices.Equal(libraries, expectedLibraries) {
		t.Errorf("the dependencies are %q; expected %q", libraries, expectedLibraries)
	}
	if file.Section("__mod_init_func") == nil && file.Section("__init_offsets") == nil {
		t.Error("no initializer starts Go's runtime")
	}
	// With a two-level namespace, the runtime's exported symbols cannot clash with another Go library's.
	if file.Flags&macho.FlagTwoLevel == 0 {
		t.Error("the library uses a flat namespace")
	}
	var exported []string
	for _, symbol := range file.Symtab.Syms[file.Dysymtab.Iextdefsym:][:file.Dysymtab.Nextdefsym] {
		if name := strings.TrimPrefix(symbol.Name, "_"); strings.HasPrefix(name, "punch_") {
			exported = append(exported, name)
		}
	}
	checkExports(t, "../../cmd/libpunch/punch.h", exported)
	if expectedCPU == macho.CpuArm64 {
		checkCodeSignature(t, file, image)
	}
}

// checkCodeSignature verifies the ad hoc signature without which an arm64 Mac loads no code: it must hold
// the SHA-256 hash of every page of image that precedes it.
func checkCodeSignature(t *testing.T, file *macho.File, image []byte) {
	signatureOffset := file.ByteOrder.Uint32(findLoadCommand(t, file, loadCommandCodeSignature))
	var superBlob struct{ Magic, Length, BlobCount, FirstType, FirstOffset uint32 }
	must(binary.Decode(image[signatureOffset:], binary.BigEndian, &superBlob))(t)
	blob := image[signatureOffset+superBlob.FirstOffset:]
	var directory struct {
		Magic, Length, Version, Flags, HashOffset, NameOffset, SpecialSlotCount, CodeSlotCount, CodeLimit uint32
		HashSize, HashType, Platform, PageSizeExponent                                                    uint8
	}
	must(binary.Decode(blob, binary.BigEndian, &directory))(t)
	const superBlobMagic, directoryMagic, adHocFlag = 0xfade0cc0, 0xfade0c02, 2
	if superBlob.Magic != superBlobMagic || directory.Magic != directoryMagic || directory.Flags&adHocFlag == 0 || directory.CodeLimit != signatureOffset {
		t.Fatalf("the signature at offset %d is %+v with %+v; expected an ad hoc code directory up to that offset", signatureOffset, superBlob, directory)
	}
	var expectedHashes []byte
	for page := range slices.Chunk(image[:signatureOffset], 1<<directory.PageSizeExponent) {
		hash := sha256.Sum256(page)
		expectedHashes = append(expectedHashes, hash[:]...)
	}
	if !bytes.Equal(blob[directory.HashOffset:][:directory.CodeSlotCount*sha256.Size], expectedHashes) {
		t.Error("the signature's page hashes do not match the file")
	}
}

// TestMacOSLibraries inspects the libraries in the C# packages. It runs none of their code.
func TestMacOSLibraries(t *testing.T) {
	t.Parallel()
	zig := testenv.NeedProgram(t, "zig")
	packageDirectory, unityDirectory := programs.NewDotNet(t).PackCSharpFor(t, "darwin/amd64 darwin/arm64"), t.TempDir()
	nuget := must(zip.OpenReader(filepath.Join(packageDirectory, "Punchthrough."+programs.CSharpVersion+".nupkg")))(t)
	defer nuget.Close()
	programs.Run(t, exec.Command("tar", "-C", unityDirectory, "-xf", filepath.Join(packageDirectory, "net.punchthrough.sdk-"+programs.CSharpVersion+".tgz")))
	unityLibrary := unityDirectory + "/package/runtimes/osx/native/libpunch.dylib"
	if libraries := must(filepath.Glob(unityDirectory + "/package/runtimes/*/native/*.dylib"))(t); len(libraries) != 1 {
		t.Errorf("the Unity package has %q; expected only %s", libraries, unityLibrary)
	}
	universalImage := must(os.ReadFile(unityLibrary))(t)
	universal := must(macho.NewFatFile(bytes.NewReader(universalImage)))(t)

	for runtimeID, cpu := range map[string]macho.Cpu{"osx-x64": macho.CpuAmd64, "osx-arm64": macho.CpuArm64} {
		t.Run(runtimeID, func(t *testing.T) {
			image := must(fs.ReadFile(nuget, "runtimes/"+runtimeID+"/native/libpunch.dylib"))(t)
			checkDylib(t, image, cpu)
			if !slices.ContainsFunc(universal.Arches, func(arch macho.FatArch) bool {
				return arch.Cpu == cpu && arch.Offset%(16<<10) == 0 && bytes.Equal(universalImage[arch.Offset:][:arch.Size], image)
			}) {
				t.Error("the Unity package's universal binary has no page-aligned copy of this library")
			}
		})
	}

	// A linker reads the export trie, as the dynamic loader does, and not the symbol table.
	program := filepath.Join(t.TempDir(), "counter")
	programs.Run(t, exec.Command(zig, "cc", "-target", "aarch64-macos.13.0", "-I../../cmd/libpunch", "-o", program, "../../examples/c/counter.c", unityLibrary))
	linked := must(macho.Open(program))(t)
	defer linked.Close()
	if libraries := must(linked.ImportedLibraries())(t); !slices.Contains(libraries, installName) {
		t.Errorf("the C example depends on %q; expected %s among them", libraries, installName)
	}
}
