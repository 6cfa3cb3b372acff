package endpoint

// StartPortMapping does nothing, because a browser cannot reach the router.
func (a *LocalAddresses) StartPortMapping() {}
