# A `punch sidecar` process, and a JSON-RPC connection to it. Calls are synchronous: none waits
# for the network.
extends RefCounted

const START_TIMEOUT_MS := 20000
const NEWLINE := 10

# The latest call's error, with "name" and "message". It is empty after a success.
var error := {}

var _stream := StreamPeerTCP.new()


# Starts executable, or the default one if that is empty, and connects to it.
func start(executable: String) -> bool:
	if executable.is_empty():
		executable = _find_executable()
	if not FileAccess.file_exists(executable):
		return _record_failure("%s does not exist" % executable)
	var file_name := "punch-sidecar-%d-%d.json" % [OS.get_process_id(), Time.get_ticks_usec()]
	var address_file := OS.get_user_data_dir().path_join(file_name)
	var arguments := ["sidecar", "--address-file", address_file, "--parent", str(OS.get_process_id())]
	if OS.create_process(executable, arguments) == -1:
		return _record_failure("%s cannot be run" % executable)

	var deadline := Time.get_ticks_msec() + START_TIMEOUT_MS
	while not FileAccess.file_exists(address_file) and Time.get_ticks_msec() < deadline:
		OS.delay_msec(1)
	if not FileAccess.file_exists(address_file):
		return _record_failure("%s did not start within %d ms" % [executable, START_TIMEOUT_MS])
	var address: Dictionary = JSON.parse_string(FileAccess.get_file_as_string(address_file))
	DirAccess.remove_absolute(address_file)

	_stream.disconnect_from_host()  # a stream with STATUS_ERROR cannot connect
	_stream.connect_to_host("127.0.0.1", int(address.port))
	while _stream.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		OS.delay_msec(1)
		_stream.poll()
	if is_running():
		_stream.set_no_delay(true)
	call_method("authenticate", {"secret": address.secret})
	return error.is_empty()


# Makes the process leave its sessions and exit, and does not wait for that.
func stop() -> void:
	call_method("shutdown", {})
	_stream.disconnect_from_host()


func is_running() -> bool:
	_stream.poll()
	return _stream.get_status() == StreamPeerTCP.STATUS_CONNECTED


# Returns the result of method, or null after setting error. "data" is a PackedByteArray in both
# directions.
func call_method(method: String, params: Dictionary) -> Variant:
	var request := {"jsonrpc": "2.0", "id": 1, "method": method, "params": _encode_value(params)}
	var line := _exchange_line(JSON.stringify(request))
	if line.is_empty():
		_stream.disconnect_from_host()
		_record_failure("the sidecar is not running")
		return null
	var response: Dictionary = JSON.parse_string(line)
	error = {}
	if response.has("error"):
		error = {"name": response.error.data.name, "message": response.error.message}
	return _decode_value(response.get("result"))


# Sends request and returns the response, or "" if the connection has ended.
func _exchange_line(request: String) -> String:
	if not is_running() or _stream.put_data((request + "\n").to_utf8_buffer()) != OK:
		return ""
	var response := PackedByteArray()
	while response.is_empty() or response[response.size() - 1] != NEWLINE:
		var received := _stream.get_data(maxi(1, _stream.get_available_bytes()))
		if received[0] != OK:
			return ""
		response.append_array(received[1])
	return response.get_string_from_utf8()


# Returns value with each PackedByteArray in base64.
func _encode_value(value: Variant) -> Variant:
	if value is PackedByteArray:
		return "" if value.is_empty() else Marshalls.raw_to_base64(value)
	if not (value is Dictionary or value is Array):
		return value
	var encoded = value.duplicate()
	for key in value if value is Dictionary else range(value.size()):
		encoded[key] = _encode_value(value[key])
	return encoded


# Returns value with each whole number as an int, and each "data" as a PackedByteArray.
func _decode_value(value: Variant) -> Variant:
	if value is float and value == floorf(value):
		return int(value)
	if value is Array:
		for index in value.size():
			value[index] = _decode_value(value[index])
	elif value is Dictionary:
		for key in value:
			if key == "data":
				value.data = Marshalls.base64_to_raw(value.data) if value.data else PackedByteArray()
			elif key != "properties":
				value[key] = _decode_value(value[key])
	return value


# Returns the path of punch: beside an exported game, and otherwise in the addon.
func _find_executable() -> String:
	var system: String = {"Windows": "windows", "macOS": "darwin"}.get(OS.get_name(), "linux")
	var file_name := "punch.exe" if system == "windows" else "punch"
	if OS.has_feature("template"):
		return OS.get_executable_path().get_base_dir().path_join(file_name)
	var architecture := "arm64" if OS.has_feature("arm64") else "amd64"
	var addon_directory: String = get_script().resource_path.get_base_dir()
	var path := "%s/bin/%s-%s/%s" % [addon_directory, system, architecture, file_name]
	path = ProjectSettings.globalize_path(path)
	if system != "windows":
		OS.execute("chmod", ["u+x", path])  # not every zip extractor keeps the mode
	return path


func _record_failure(message: String) -> bool:
	error = {"name": "sidecar", "message": message}
	return false
