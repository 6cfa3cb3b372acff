// Package deploy tests what is in deploy/, in the namespaces of test/natlab.
// It pulls no image and calls no cloud.
//
// The tests need what that lab does, and podman, runc, redis-server,
// docker-compose, tofu, terraform-provider-aws, cloud-init and systemd-analyze:
//
//	go test -tags lab -count=1 ./test/deploy
package deploy
