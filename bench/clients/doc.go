// Package clients tests third-party TURN clients against relayd. It is in this module so that they
// stay out of users' builds.
package clients
