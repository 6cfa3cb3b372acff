# One player's session, and an ENet peer that leads to whoever hosts it. The node must have the
# same path on every player's machine. docs/godot.md is its manual.
class_name Punchthrough
extends Node

signal joined(code)
signal ended(error)
signal member_joined(member)
signal member_changed(member)
signal member_left(member, error)
signal search_completed(listings, error)
# Every event of the sidecar, after the signal that it causes, if any.
signal event_received(event)
# Before peer opens its socket, for settings such as compression_mode.
signal peer_created(peer)
# rpc() works. On a new host, state is the last one published. Otherwise it is null.
signal peer_ready(peer, state)
signal peer_closed
signal peer_joined(peer_id, member_id)
signal peer_left(peer_id, member_id)

const Sidecar := preload("sidecar.gd")
const LOOPBACK := "127.0.0.1"
const SERVER_PEER_ID := 1
# A member that reconnects has two peers for a moment.
const MAX_PEER_COUNT := 512
# Further events wait for the next frame, so that a member's messages cannot stop this one.
const MAX_EVENTS_PER_FRAME := 256

# The URL that rendezvousd prints, or "lan".
export var server_url := ""
export var game := ""
export var version := ""
export var player_name := ""
# More parameters of client_open, such as "token".
export var config := {}
# The path of punch. If it is empty, the addon finds its own.
export var executable := ""

# The latest call's error, with "name" and "message". It is empty after a success.
var last_error := {}

var _sidecar := Sidecar.new()
var _client := 0
# The parameters with which _client was opened.
var _client_params := {}
var _session := 0
var _search := 0
var _peer: NetworkedMultiplayerENet
# The last peer that was closed. A handler can close it during its poll, so it must outlive that.
var _closed_peer: NetworkedMultiplayerENet
var _own_peer_id := 0
var _is_peer_lost := false
# The host's mapping. It is empty until the peer is ready.
var _member_ids_by_peer_id := {}
# The part of that mapping for which peer_joined has been emitted.
var _joined_peers := {}


func _init() -> void:
	name = "Punchthrough"
	pause_mode = PAUSE_MODE_PROCESS


func _ready() -> void:
	multiplayer.connect("network_peer_connected", self, "_on_peer_connected")
	multiplayer.connect("network_peer_disconnected", self, "_on_peer_disconnected")
	multiplayer.connect("server_disconnected", self, "_on_peer_lost")
	multiplayer.connect("connection_failed", self, "_on_peer_lost")


func _exit_tree() -> void:
	leave()
	_sidecar.stop()
	_client = 0
	_search = 0


func _process(_delta: float) -> void:
	for _index in MAX_EVENTS_PER_FRAME:
		if _client == 0:
			break
		# One at a time: a state that a handler publishes covers every message polled so far.
		var events = _sidecar.call_method("poll", {"handle": _client, "count": 1})
		if events == null:
			_client = 0
			_end_search([], _sidecar.error)
			_end_session(_sidecar.error)
		if not events:
			break
		_handle_event(events[0])
	if _is_peer_lost:  # ENet timed out, but the session goes on
		_close_peer()
		_join_server()


# Creates a session. options are parameters of session_host. joined or ended follows.
func host(options := {}) -> void:
	_start_session("session_host", options)


# Joins the session with code, which may be an invite. joined or ended follows.
func join(code: String, options := {}) -> void:
	_start_session("session_join", _merge_params(options, {"code": code}))


# Joins an open public session, or creates one. joined or ended follows.
func quick_match(options := {}) -> void:
	_start_session("session_quick_match", options)


# Leaves the session, if there is one. ended does not follow.
func leave() -> void:
	var session := _session
	_session = 0
	_close_peer()
	_close_handle(session)


# Lists public sessions, in place of any earlier search. search_completed follows.
func search(query := {}) -> void:
	_close_handle(_search)
	_search = _start_operation("search", query)
	if _search == 0:
		emit_signal("search_completed", [], last_error)


# Gives the next host state, which may be any Variant without objects.
func publish_state(state) -> void:
	call_session("publish_state", {"data": var2bytes(state)})


# Returns the members in the order that they joined, or none outside a session.
func get_members() -> Array:
	var members = _sidecar.call_method("session_members", {"handle": _session})
	return members if members else []


# Returns the id of the member that has peer_id, or 0.
func get_member_id(peer_id: int) -> int:
	return _member_ids_by_peer_id.get(peer_id, 0)


# Returns the peer id of the member with member_id, or 0. It changes with the host.
func get_peer_id(member_id: int) -> int:
	for peer_id in _member_ids_by_peer_id:
		if _member_ids_by_peer_id[peer_id] == member_id:
			return peer_id
	return 0


# Calls the sidecar's method "session_" + method on this node's session.
func call_session(method: String, params := {}):
	return call_method("session_" + method, _merge_params(params, {"handle": _session}))


# Returns the result of the sidecar's method, or null after setting last_error. The path of a file
# may start with user://.
func call_method(method: String, params := {}):
	params = params.duplicate()
	for key in ["path", "identity_file"]:
		if params.get(key) is String:
			params[key] = ProjectSettings.globalize_path(params[key])
	var result = _sidecar.call_method(method, params)
	_record_error(_sidecar.error)
	return result


func _record_error(error: Dictionary) -> void:
	last_error = error
	if not error.empty():
		push_warning("Punchthrough: " + error.message.strip_escapes())


func _merge_params(defaults: Dictionary, overrides: Dictionary) -> Dictionary:
	var merged := defaults.duplicate()
	for key in overrides:
		merged[key] = overrides[key]
	return merged


func _close_handle(handle: int) -> void:
	if handle != 0:
		_sidecar.call_method("close", {"handle": handle})


# Opens the client, again if its properties have changed outside a session. Returns its handle or 0.
func _open_client() -> int:
	var params := _merge_params({"server_url": server_url, "game": game, "version": version}, config)
	if _client != 0 and (_session != 0 or params.hash() == _client_params.hash()):
		return _client
	_close_handle(_client)
	_client = 0
	_client_params = params
	if not _sidecar.is_running() and not _sidecar.start(executable):
		_record_error(_sidecar.error)
		return 0
	var client = call_method("client_open", params)
	_client = client if client else 0
	return _client


# Calls method on the client, and returns the new handle or 0.
func _start_operation(method: String, params: Dictionary) -> int:
	if _open_client() == 0:
		return 0
	var handle = call_method(method, _merge_params(params, {"handle": _client}))
	return handle if handle else 0


func _start_session(method: String, options: Dictionary) -> void:
	leave()
	_session = _start_operation(method, _merge_params({"player_name": player_name}, options))
	if _session == 0:
		emit_signal("ended", last_error)


func _end_session(error: Dictionary) -> void:
	if _session != 0:
		leave()
		_record_error(error)
		emit_signal("ended", error)


func _end_search(listings: Array, error: Dictionary) -> void:
	if _search != 0:
		_close_handle(_search)
		_search = 0
		emit_signal("search_completed", listings, error)


func _handle_event(event: Dictionary) -> void:
	if event.source == _session:
		_handle_session_event(event)
	elif event.source == _search and event.type == "found":
		var listings = call_method("search_listings", {"handle": _search})
		_end_search(listings if listings else [], last_error)
	elif event.source == _search and event.type == "ended":
		_end_search([], event.error)
	emit_signal("event_received", event)


func _handle_session_event(event: Dictionary) -> void:
	match event.type:
		"joined":
			call_session("tunnel_attach")
			if last_error.empty():
				emit_signal("joined", event.code)
			else:
				_end_session(last_error)
		"ended":
			_end_session(event.error)
		"member_joined", "member_changed":
			emit_signal(event.type, event.info)
		"member_left":
			_disconnect_member(event.member)
			emit_signal("member_left", event.info, event.error)
		"start_server":
			_start_server(event.port, null if event.data.empty() else bytes2var(event.data))
		"join_server":
			_join_server()
		"disconnected":
			_close_peer()


func _create_peer() -> NetworkedMultiplayerENet:
	var peer := NetworkedMultiplayerENet.new()
	peer.set_bind_ip(LOOPBACK)  # only the tunnel can reach it
	emit_signal("peer_created", peer)
	return peer


# Makes peer the current one, or ends the session if status, from opening it, is an error.
func _install_peer(peer: NetworkedMultiplayerENet, status: int) -> bool:
	if status != OK:
		_end_session({"name": "system", "message": "ENet cannot open a socket: error %d" % status})
		return false
	_peer = peer
	_own_peer_id = peer.get_unique_id()
	multiplayer.set_network_peer(peer)
	return true


func _start_server(port: int, state) -> void:
	var peer := _create_peer()
	var info = call_session("info")
	if info and _install_peer(peer, peer.create_server(port, MAX_PEER_COUNT)):
		# If the host has changed again, this fails and "disconnected" follows.
		_sidecar.call_method("session_tunnel_serve", {"handle": _session, "port": port})
		_update_peers({SERVER_PEER_ID: info.me}, state)


func _join_server() -> void:
	# If the host has changed again, this fails and another event follows.
	var port = _sidecar.call_method("session_tunnel_connect", {"handle": _session})
	if port:
		var peer := _create_peer()
		_install_peer(peer, peer.create_client(LOOPBACK, port))


func _close_peer() -> void:
	_is_peer_lost = false
	if _peer == null:
		return
	var was_ready := not _member_ids_by_peer_id.empty()
	_closed_peer = _peer
	_peer = null
	multiplayer.set_network_peer(null)
	if _closed_peer.get_connection_status() != NetworkedMultiplayerPeer.CONNECTION_DISCONNECTED:
		_closed_peer.close_connection()
	_update_peers({}, null)
	if was_ready:
		emit_signal("peer_closed")


func _is_server() -> bool:
	return _peer != null and _own_peer_id == SERVER_PEER_ID


func _disconnect_member(member_id: int) -> void:
	var peer_id := get_peer_id(member_id)
	if _is_server() and peer_id > SERVER_PEER_ID:
		_peer.disconnect_peer(peer_id, true)


func _on_peer_lost() -> void:
	_is_peer_lost = _peer != null


func _on_peer_connected(peer_id: int) -> void:
	if not _is_server():
		_emit_peer_changes()
		return
	var source := {"address": _peer.get_peer_address(peer_id), "port": _peer.get_peer_port(peer_id)}
	var member_id = call_session("tunnel_find_member", source)
	if not member_id:
		_peer.disconnect_peer(peer_id)
		return
	_disconnect_member(member_id)
	_publish_peers(_merge_params(_member_ids_by_peer_id, {peer_id: member_id}))


func _on_peer_disconnected(peer_id: int) -> void:
	var member_ids := _member_ids_by_peer_id.duplicate()
	if member_ids.erase(peer_id) and _is_server():
		_publish_peers(member_ids)
	else:
		_emit_peer_changes()


# Sends member_ids, by peer id, to each of those peers, ahead of what the game's handlers send.
func _publish_peers(member_ids: Dictionary) -> void:
	for peer_id in member_ids:
		if peer_id != SERVER_PEER_ID:
			rpc_id(peer_id, "_receive_peers", member_ids)
	_update_peers(member_ids, null)


remote func _receive_peers(member_ids: Dictionary) -> void:
	if multiplayer.get_rpc_sender_id() == SERVER_PEER_ID:
		_update_peers(member_ids, null)


# Stores member_ids, by peer id. state is for peer_ready, if they are the peer's first.
func _update_peers(member_ids: Dictionary, state) -> void:
	var is_first := _member_ids_by_peer_id.empty() and not member_ids.empty()
	_member_ids_by_peer_id = member_ids
	if is_first:
		emit_signal("peer_ready", _peer, state)
	_emit_peer_changes()


# Returns whether peer_id has a member, and rpc_id() accepts it. Either can come first.
func _is_reachable(peer_id: int) -> bool:
	if _is_peer_lost or not _member_ids_by_peer_id.has(peer_id):
		return false
	return peer_id == _own_peer_id or peer_id in multiplayer.get_network_connected_peers()


# Brings _joined_peers up to date. A handler may call leave(), which changes both mappings.
func _emit_peer_changes() -> void:
	for peer_id in _joined_peers.keys():
		if _joined_peers.has(peer_id) and not _is_reachable(peer_id):
			var member_id: int = _joined_peers[peer_id]
			_joined_peers.erase(peer_id)
			emit_signal("peer_left", peer_id, member_id)
	for peer_id in _member_ids_by_peer_id.keys():
		if not _joined_peers.has(peer_id) and _is_reachable(peer_id):
			_joined_peers[peer_id] = _member_ids_by_peer_id[peer_id]
			emit_signal("peer_joined", peer_id, _joined_peers[peer_id])
