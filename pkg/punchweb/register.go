//go:build !js

package punchweb

import (
	"github.com/punchthrough-net/punchthrough/internal/client/endpoint"
	"github.com/punchthrough-net/punchthrough/internal/client/iceagent"
)

func init() { endpoint.RegisterChannelDriver(iceagent.NewDriver) }
