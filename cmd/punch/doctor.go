package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/punchthrough-net/punchthrough/internal/client/portmap"
	"github.com/punchthrough-net/punchthrough/internal/platform/socket"
	"github.com/punchthrough-net/punchthrough/internal/protocol/wire"
	"github.com/punchthrough-net/punchthrough/internal/tool/doctor"
	"github.com/punchthrough-net/punchthrough/pkg/punch"
)

type doctorCommand struct {
	Server string `placeholder:"URL" help:"The URL that rendezvousd prints, or an invite (default: the server that the interactive mode saved)."`
	socketFlags
}

func (c *doctorCommand) Run(ctx context.Context, out *console) error {
	config, err := c.buildConfig()
	if err != nil {
		return err
	}
	report, err := doctor.Run(ctx, config)
	if err != nil {
		return err
	}
	out.printLine(report, report.String())
	if !report.Usable {
		out.json = false // the report stays the only object on standard output
		return errors.New("the server cannot be used")
	}
	return nil
}

func (c *doctorCommand) buildConfig() (config doctor.Config, err error) {
	config = doctor.Config{Network: socket.System, Port: c.Port, OS: runtime.GOOS}
	if c.Server == "" {
		saved, err := loadSettings()
		if err != nil {
			return config, fmt.Errorf("read the saved server: %w; give --server URL", err)
		}
		c.Server = saved.Server
	}
	if extractServerURL(c.Server) == punch.NoServer {
		return config, newNoServerError("the doctor")
	}
	config.Server, _, err = wire.CutServerURL(c.Server)
	if err != nil {
		return config, err
	}
	config.Program, err = os.Executable()
	if err != nil {
		return config, fmt.Errorf("find this program's path: %w", err)
	}
	if !c.NoPortMapping {
		config.Router = &doctor.Router{Probe: portmap.Probe, Keep: portmap.Maintain}
	}
	dialer, err := socket.NewDialer(config.Network, c.Proxy)
	config.Proxy, config.IsProxyOptional = dialer.Proxy, dialer.IsProxyOptional
	return config, err
}
