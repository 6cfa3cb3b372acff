# A lobby, and a game in which players click for points. The scores survive their host.
extends Control

@export var session_options := {
	"is_public": true, "max_players": 4, "start_ready": 2, "late_joins": true
}

var _scores_by_member_id := {}
var _listings := []

@onready var _network = $Punchthrough


func _apply_settings() -> Dictionary:
	_network.server_url = $Rows/Server.text
	_network.player_name = $Rows/PlayerName.text
	var options := session_options.duplicate()
	options.name = $Rows/PlayerName.text
	return options


func _on_host_pressed() -> void:
	_network.host(_apply_settings())


func _on_join_pressed() -> void:
	_network.join($Rows/Code.text, _apply_settings())


func _on_quick_match_pressed() -> void:
	_network.quick_match(_apply_settings())


func _on_search_pressed() -> void:
	_apply_settings()
	_network.search({"joinable": true})


func _on_leave_pressed() -> void:
	_network.leave()
	_on_ended({"message": "You have left."})


func _on_ready_toggled(is_ready: bool) -> void:
	_network.call_session("set_ready", {"ready": is_ready})


func _on_click_pressed() -> void:
	_add_point.rpc_id(1)


func _on_search_completed(listings: Array, error: Dictionary) -> void:
	$Rows/Status.text = error.get("message", "%d sessions" % listings.size())
	_listings = listings
	$Rows/Sessions.clear()
	for listing in listings:
		$Rows/Sessions.add_item("%s: %d of %d" % [listing.name, listing.players, listing.max_players])


func _on_session_activated(index: int) -> void:
	_network.join(_listings[index].code, _apply_settings())


func _on_joined(code: String) -> void:
	_scores_by_member_id = {}
	$Rows/Ready.button_pressed = false
	$Rows/Code.text = code
	$Rows/Status.text = "The game starts when two players are ready."


func _on_ended(error: Dictionary) -> void:
	$Rows/Status.text = error.message
	_show_session()


func _on_peer_ready(_peer: ENetMultiplayerPeer, state: Variant) -> void:
	if state is Dictionary:
		_scores_by_member_id = state
	_show_session()


func _on_peer_joined(peer_id: int, _member_id: int) -> void:
	if multiplayer.is_server():
		_set_scores.rpc_id(peer_id, _scores_by_member_id)


func _on_event_received(_event: Dictionary) -> void:
	_show_session()


func _show_session() -> void:
	var members: Array = _network.get_members()
	$Rows/Members.clear()
	for member in members:
		var score: int = _scores_by_member_id.get(member.id, 0)
		$Rows/Members.add_item("%s: %d%s" % [member.name, score, " (ready)" if member.ready else ""])
	var info = _network.call_session("info") if members else null
	var is_playing: bool = info != null and info.phase == "playing"
	$Rows/Ready.disabled = info == null or is_playing
	$Rows/Click.disabled = not is_playing or _network.get_peer_id(info.me) == 0


@rpc("any_peer", "call_local", "reliable")
func _add_point() -> void:
	if not multiplayer.is_server():
		return
	var member_id: int = _network.get_member_id(multiplayer.get_remote_sender_id())
	_scores_by_member_id[member_id] = _scores_by_member_id.get(member_id, 0) + 1
	_network.publish_state(_scores_by_member_id)
	_set_scores.rpc(_scores_by_member_id)


@rpc("authority", "call_local", "reliable")
func _set_scores(scores_by_member_id: Dictionary) -> void:
	_scores_by_member_id = scores_by_member_id
	_show_session()
