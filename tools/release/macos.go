package main

import (
	"bytes"
	"debug/macho"
	"encoding/binary"
	"fmt"
	"path/filepath"
)

const (
	// minimumMacOSVersion is the oldest version that Go's runtime supports.
	minimumMacOSVersion = "13.0"
	// macOSStubDirectory declares the symbols that Go's standard library imports from CoreFoundation,
	// Security and libresolv. zig includes such a stub only for libSystem.
	macOSStubDirectory = "tools/release/macos"
)

var zigArchitectures = map[platform]string{"darwin/amd64": "x86_64", "darwin/arm64": "aarch64"}

// getMacOSCompiler returns the C compiler's command for p, a macOS platform. On a Mac, Go selects the
// architecture with -arch.
func (p platform) getMacOSCompiler() []string {
	if host.isMacOS() {
		return []string{"clang", "-mmacosx-version-min=" + minimumMacOSVersion}
	}
	return []string{"zig", "cc", "-target", zigArchitectures[p] + "-macos." + minimumMacOSVersion}
}

func (b builder) linkDylib(prefix string) error {
	// The header padding lets a game's packaging tools rewrite the install name.
	flags := "-Wl,-install_name,@rpath/libpunch.dylib -Wl,-headerpad_max_install_names"
	if !host.isMacOS() {
		stubDirectory, err := filepath.Abs(macOSStubDirectory)
		if err != nil {
			return err
		}
		flags += fmt.Sprintf(" '-F%s' '-L%[1]s'", stubDirectory)
	}
	return b.buildLibrary(filepath.Join(prefix, "lib/libpunch.dylib"), flags)
}

// createUniversalBinary returns a fat Mach-O file that contains images, one for each architecture.
func createUniversalBinary(images [][]byte) ([]byte, error) {
	const alignmentExponent = 14 // arm64's page size
	const alignment = 1 << alignmentExponent
	header := binary.BigEndian.AppendUint32(nil, macho.MagicFat)
	header = binary.BigEndian.AppendUint32(header, uint32(len(images)))
	universal := make([]byte, alignment)
	for _, image := range images {
		file, err := macho.NewFile(bytes.NewReader(image))
		if err != nil {
			return nil, err
		}
		universal = append(universal, make([]byte, -len(universal)&(alignment-1))...)
		header, err = binary.Append(header, binary.BigEndian, macho.FatArchHeader{
			Cpu: file.Cpu, SubCpu: file.SubCpu, Offset: uint32(len(universal)), Size: uint32(len(image)), Align: alignmentExponent,
		})
		if err != nil {
			return nil, err
		}
		universal = append(universal, image...)
	}
	copy(universal, header)
	return universal, nil
}
