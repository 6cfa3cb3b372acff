// Package process waits for the exit of a process that is not a child of this one.
package process
