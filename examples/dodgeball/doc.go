// Dodgeball is a game for the terminal and the browser that plays on when its host is lost.
//
//	go run ./examples/dodgeball --server URL --name Zoë
//	go run ./examples/dodgeball --server URL --bot > /dev/null &   # three times
//	make demo-web                                                  # in a browser, with bots
//
// Pick red or blue and get ready; a round begins with two ready players a side,
// and the last team standing wins.
//
// The host runs the rules, in rules.go, and the other players send it their
// moves and draw its frames, in game.go. Both programs share those two files.
// The files that end in _js.go are the browser's user interface, for the page in web/.
package main
