"""Runs an app's code against an exported run, with no server and no tool."""
