# Drives the sample and the addon, with several players in one process. A scenario that waits for
# something that never happens does not print that it has passed.
extends SceneTree

const Network := preload("res://addons/punchthrough/punchthrough.gd")
# The host changes only when a scenario makes it leave, however slow the machine is.
const HOST_OPTIONS := {"host_timeout_ms": 30000, "host_choice": "seniority"}

var _server_url := OS.get_environment("PUNCH_SERVER")
var _apis := []


# Records each emission of a node's signals.
class Recorder:
	extends Reference
	var emissions := {}

	func _init(node: Node) -> void:
		for name in ["joined", "ended", "event_received"]:
			emissions[name] = []
			node.connect(name, self, "_record_one", [name])
		for name in ["peer_ready", "peer_joined", "peer_left", "search_completed"]:
			emissions[name] = []
			node.connect(name, self, "_record_two", [name])

	func _record_one(value, name: String) -> void:
		emissions[name].append(value)

	func _record_two(first, second, name: String) -> void:
		emissions[name].append([first, second])


func _initialize() -> void:
	yield(self, "idle_frame")
	for name in ["failures", "sample", "peers", "state"]:
		yield(call("_test_" + name), "completed")
		print("passed ", name)
	quit()


func _idle(_delta: float) -> bool:
	for api in _apis:
		api.poll()
	return false


# Adds player to the tree, with a MultiplayerAPI of its own.
func _add_player(player: Node) -> Node:
	var api := MultiplayerAPI.new()
	api.set_root_node(player)
	_apis.append(api)
	player.custom_multiplayer = api
	player.get_node("Punchthrough").custom_multiplayer = api
	root.add_child(player)
	return player


func _add_network() -> Node:
	var player := Node.new()
	player.add_child(Network.new())
	var network := _add_player(player).get_node("Punchthrough")
	network.server_url = _server_url
	return network


func _expect_equal(actual, expected) -> void:
	if var2str(actual) != var2str(expected):
		printerr("ERROR: the value is %s; expected %s" % [var2str(actual), var2str(expected)])


# Completes when recorder has count emissions of the signal with name, with the last of those.
func _wait_for_signal(recorder: Recorder, name: String, count := 1):
	yield(self, "idle_frame")
	while recorder.emissions[name].size() < count:
		yield(self, "idle_frame")
	return recorder.emissions[name][count - 1]


# Completes with the first event of type that recorder has.
func _wait_for_event(recorder: Recorder, type: String):
	var count := 1
	while true:
		var event = yield(_wait_for_signal(recorder, "event_received", count), "completed")
		if event.type == type:
			return event
		count += 1


# Completes when object's method, called with arguments, returns expected.
func _wait_for_result(object: Object, method: String, arguments: Array, expected) -> void:
	yield(self, "idle_frame")
	while object.callv(method, arguments) != expected:
		yield(self, "idle_frame")


func _list_items(list: ItemList) -> String:
	var items := PoolStringArray()
	for index in list.get_item_count():
		items.append(list.get_item_text(index))
	return items.join(", ")


func _wait_for_items(list: ItemList, expected: String):
	return _wait_for_result(self, "_list_items", [list], expected)


func _test_failures() -> void:
	var network := _add_network()
	var recorder := Recorder.new(network)
	network.executable = "/nonexistent/punch"
	network.host()
	network.executable = ""
	network.server_url = "not a URL"
	network.host()
	network.server_url = _server_url
	network.host({"max_player": 4})
	network.join("ZZZZZZZZ")
	yield(_wait_for_signal(recorder, "ended", 4), "completed")

	network.host()
	yield(_wait_for_signal(recorder, "peer_ready"), "completed")
	network._sidecar._exchange_line('{"jsonrpc": "2.0", "id": 1, "method": "shutdown"}')
	yield(_wait_for_signal(recorder, "ended", 5), "completed")
	var names := []
	for error in recorder.emissions.ended:
		names.append(error.name)
	_expect_equal(names, ["sidecar", "invalid", "invalid", "unknown_code", "sidecar"])
	network.host()
	yield(_wait_for_signal(recorder, "peer_ready", 2), "completed")
	network.get_parent().queue_free()


func _test_sample() -> void:
	var rows := []
	for player_name in ["Ann", "Bo \"Ünï\""]:
		var lobby := _add_player(load("res://lobby.tscn").instance())
		for key in HOST_OPTIONS:
			lobby.session_options[key] = HOST_OPTIONS[key]
		rows.append(lobby.get_node("Rows"))
		lobby.get_node("Rows/Server").text = _server_url
		lobby.get_node("Rows/PlayerName").text = player_name
	rows[0].get_node("Buttons/Host").emit_signal("pressed")
	yield(_wait_for_items(rows[0].get_node("Members"), "Ann: 0"), "completed")
	while _list_items(rows[1].get_node("Sessions")) != "Ann: 1 of 4":
		rows[1].get_node("Buttons/Search").emit_signal("pressed")
		yield(rows[1].get_node("../Punchthrough"), "search_completed")
		yield(create_timer(0.2), "timeout")
	rows[1].get_node("Sessions").emit_signal("item_activated", 0)
	for row in rows:
		yield(_wait_for_result(row.get_node("Ready"), "is_disabled", [], false), "completed")
		row.get_node("Ready").pressed = true
	for row in [rows[0], rows[1], rows[1]]:
		yield(_wait_for_result(row.get_node("Click"), "is_disabled", [], false), "completed")
		row.get_node("Click").emit_signal("pressed")
	var members: ItemList = rows[1].get_node("Members")
	yield(_wait_for_items(members, "Ann: 1 (ready), Bo \"Ünï\": 2 (ready)"), "completed")

	rows[0].get_node("Buttons/Leave").emit_signal("pressed")
	yield(rows[1].get_node("../Punchthrough"), "peer_ready")
	rows[1].get_node("Click").emit_signal("pressed")
	yield(_wait_for_items(members, "Bo \"Ünï\": 3 (ready)"), "completed")

	rows[0].get_node("Buttons/Host").emit_signal("pressed")
	yield(_wait_for_items(rows[0].get_node("Members"), "Ann: 0"), "completed")
	_expect_equal(rows[0].get_node("Ready").pressed, false)
	for row in rows:
		row.get_parent().queue_free()


func _test_peers() -> void:
	var host := _add_network()
	var guest := _add_network()
	var host_recorder := Recorder.new(host)
	var guest_recorder := Recorder.new(guest)
	host.host(HOST_OPTIONS)
	var code = yield(_wait_for_signal(host_recorder, "joined"), "completed")
	guest.join(code, {"player_properties": {"data": "text"}})
	var ids = yield(_wait_for_signal(host_recorder, "peer_joined", 2), "completed")
	yield(_wait_for_signal(guest_recorder, "peer_joined", 2), "completed")
	_expect_equal(ids, [guest.multiplayer.get_network_unique_id(), guest.call_session("info").me])
	_expect_equal([guest.get_peer_id(ids[1]), guest.get_member_id(ids[0])], ids)
	_expect_equal(host.get_members()[1].properties, {"data": "text"})
	guest.call_session("send_to_host", {"data": PoolByteArray([0, 255])})
	var message = yield(_wait_for_event(host_recorder, "message"), "completed")
	_expect_equal([message.member, message.data], [ids[1], PoolByteArray([0, 255])])

	var file := File.new()
	file.open("user://map", File.WRITE)
	file.store_string("terrain".repeat(10000))
	file.close()
	host.call_session("send_file_to_all", {"path": "user://map"})
	var offer = yield(_wait_for_event(guest_recorder, "file_offered"), "completed")
	guest.call_session("accept_file", {"transfer": offer.transfer, "path": "user://copy"})
	yield(_wait_for_event(guest_recorder, "transfer_ended"), "completed")
	_expect_equal(file.get_sha256("user://copy"), file.get_sha256("user://map"))

	# ENet's connection ends, and the member returns with another peer id.
	host.multiplayer.network_peer.disconnect_peer(ids[0])
	var new_ids = yield(_wait_for_signal(host_recorder, "peer_joined", 3), "completed")
	_expect_equal([host_recorder.emissions.peer_left, new_ids[1]], [[ids], ids[1]])
	yield(_wait_for_signal(guest_recorder, "peer_ready", 2), "completed")

	host.call_session("kick", {"member": ids[1]})
	_expect_equal(yield(_wait_for_signal(guest_recorder, "ended"), "completed").name, "kicked")
	yield(_wait_for_event(host_recorder, "member_left"), "completed")
	_expect_equal([host.get_peer_id(ids[1]), guest.multiplayer.has_network_peer()], [0, false])

	# The host leaves in a handler, which runs during its peer's poll.
	host.connect("peer_joined", self, "_leave_session", [host])
	guest.join(code)
	yield(_wait_for_result(host.multiplayer, "has_network_peer", [], false), "completed")
	yield(_wait_for_result(guest, "call_session", ["is_host"], true), "completed")


func _leave_session(_peer_id: int, _member_id: int, network: Node) -> void:
	network.leave()


# A state that a message's handler publishes does not cover the messages queued behind that one.
func _test_state() -> void:
	var host := _add_network()
	var guest := _add_network()
	var guest_recorder := Recorder.new(guest)
	host.host(HOST_OPTIONS)
	guest.join(yield(host, "joined"))
	yield(_wait_for_signal(guest_recorder, "peer_ready"), "completed")
	host.connect("event_received", self, "_publish_message_and_leave", [host])
	host.set_process(false)
	for value in [1, 2, 3]:
		guest.call_session("send_to_host", {"data": PoolByteArray([value])})
	yield(create_timer(0.5), "timeout")  # the messages queue up; the result is the same if not
	host.set_process(true)
	var peer_and_state = yield(_wait_for_signal(guest_recorder, "peer_ready", 2), "completed")
	var message = yield(_wait_for_event(guest_recorder, "message"), "completed")
	_expect_equal([peer_and_state[1], message.data], [PoolByteArray([1]), PoolByteArray([2])])


func _publish_message_and_leave(event: Dictionary, network: Node) -> void:
	if event.type == "message":
		network.publish_state(event.data)
		network.leave()
