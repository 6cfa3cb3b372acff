//go:build !js

package main

func onPageHide(func()) {}

func reportThrottling() {}

func removeWebRTC(string) error { return nil }
