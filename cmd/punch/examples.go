package main

// Kong appends the text that these methods return to each command's --help.

func (*hostCommand) Help() string {
	return `Examples:

    punch host --server URL minetest
    punch host --server URL --udp 5920
    punch host --server URL --tcp 3979 --udp 3979
    punch host --server URL --udp 5920 --name "Friday night" --password sesame
    punch host --lan --udp 5920`
}

func (*joinCommand) Help() string {
	return `Examples:

    punch join INVITE
    punch join K7QD-4MZX --server URL --listen 5920
    punch join K7QD-4MZX --lan --listen 5920`
}

func (*listCommand) Help() string {
	return `Examples:

    punch list --server URL
    punch list --server URL --joinable --filter map=dust --order name
    punch list --lan`
}

func (*doctorCommand) Help() string {
	return `Examples:

    punch doctor
    punch doctor --server URL
    punch doctor --server INVITE --json`
}
