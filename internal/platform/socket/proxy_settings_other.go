//go:build !windows && (!darwin || ios) && !js

package socket

// readProxySettings returns no proxy: this system has only the environment variables.
func readProxySettings() proxySettings { return proxySettings{} }
