version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    # Imports go one way: cmd, facade, pkg, client or server, protocol, platform.
    depguard:
      rules:
        platform:
          list-mode: lax
          files: ["**/internal/platform/**", "!**/internal/platform/socket/**", "!$test"]
          allow:
            - github.com/punchthrough-net/punchthrough/internal/platform
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/
        # A stream socket frames its packets as package wire defines.
        socket:
          list-mode: lax
          files: ["**/internal/platform/socket/**", "!$test"]
          allow:
            - github.com/punchthrough-net/punchthrough/internal/platform
            - github.com/punchthrough-net/punchthrough/internal/protocol/wire
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/
        protocol:
          list-mode: lax
          files: ["**/internal/protocol/**", "!$test"]
          allow:
            - github.com/punchthrough-net/punchthrough/internal/platform
            - github.com/punchthrough-net/punchthrough/internal/protocol
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/
        client:
          list-mode: lax
          files: ["**/internal/client/**", "!**/internal/client/lan/**", "!$test"]
          allow:
            - github.com/punchthrough-net/punchthrough/internal/platform
            - github.com/punchthrough-net/punchthrough/internal/protocol
            - github.com/punchthrough-net/punchthrough/internal/client
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/
        # The host of a LAN session embeds a signaling server.
        lan:
          list-mode: lax
          files: ["**/internal/client/lan/**", "!$test"]
          allow:
            - github.com/punchthrough-net/punchthrough/internal/platform
            - github.com/punchthrough-net/punchthrough/internal/protocol
            - github.com/punchthrough-net/punchthrough/internal/client
            - github.com/punchthrough-net/punchthrough/internal/server/signaling
            - github.com/punchthrough-net/punchthrough/internal/server/serverkey
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/
        store:
          list-mode: lax
          files: ["**/internal/store/**", "!$test"]
          allow:
            - github.com/punchthrough-net/punchthrough/internal/platform
            - github.com/punchthrough-net/punchthrough/internal/protocol
            - github.com/punchthrough-net/punchthrough/internal/store
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/
        server:
          list-mode: lax
          files: ["**/internal/server/**", "!$test"]
          allow:
            - github.com/punchthrough-net/punchthrough/internal/platform
            - github.com/punchthrough-net/punchthrough/internal/protocol
            - github.com/punchthrough-net/punchthrough/internal/store
            - github.com/punchthrough-net/punchthrough/internal/server
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/
        facade:
          list-mode: lax
          files: ["**/internal/facade/**", "!$test"]
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/cmd
            - pkg: github.com/punchthrough-net/punchthrough/internal/server
            - pkg: github.com/punchthrough-net/punchthrough/internal/store
            - pkg: github.com/punchthrough-net/punchthrough/internal/testing
            - pkg: github.com/punchthrough-net/punchthrough/internal/tool
        sdk:
          list-mode: lax
          files: ["**/pkg/**", "!**/pkg/punchtest/**", "!$test"]
          deny:
            - pkg: github.com/punchthrough-net/punchthrough/internal/facade
            - pkg: github.com/punchthrough-net/punchthrough/cmd
            - pkg: github.com/punchthrough-net/punchthrough/internal/server
            - pkg: github.com/punchthrough-net/punchthrough/internal/store
            - pkg: github.com/punchthrough-net/punchthrough/internal/testing
            - pkg: github.com/punchthrough-net/punchthrough/internal/tool
    errcheck:
      exclude-functions:
        # A packet that cannot be sent is a packet lost, which every caller survives.
        - (github.com/punchthrough-net/punchthrough/internal/platform/socket.Conn).Write
    misspell:
      ignore-rules: [cancelled]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/punchthrough-net/punchthrough]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
