//go:build !js

package endpoint

import (
	"time"

	"github.com/punchthrough-net/punchthrough/internal/client/portmap"
)

// StartPortMapping asks the router to forward the main socket's port until the endpoint stops, unless it has asked.
func (a *LocalAddresses) StartPortMapping() {
	if a.isMappingPort {
		return
	}
	a.isMappingPort = true
	e, port := a.endpoint, a.local.Port
	e.Go(func() {
		portmap.Maintain(e.ctx, port, e.config.Log, func(mapping portmap.Mapping) {
			e.Do(func(time.Time) { a.portMapping = mapping.External })
		})
	})
}
