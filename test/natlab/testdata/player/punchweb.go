//go:build punchweb

package main

import _ "github.com/punchthrough-net/punchthrough/pkg/punchweb"
