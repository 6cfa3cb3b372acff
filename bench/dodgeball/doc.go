// Package dodgeball tests the sample game's page in headless Chromium, against native players.
package dodgeball
