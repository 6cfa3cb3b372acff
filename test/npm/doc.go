// Package npm tests the npm package as its users get it: packed, installed in a project outside the checkout, and run in
// Node.js and in headless Chromium beside native players.
//
// All but one of the tests need Linux, root, Chromium and what .ci/install installs. They run in a network namespace that has only loopback:
//
//	go test -tags lab -count=1 -v ./test/npm
package npm
