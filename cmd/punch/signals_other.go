//go:build !unix

package main

// ignoreBackgroundReadSignal does nothing: only Unix stops a background job that reads the terminal.
func ignoreBackgroundReadSignal() {}
