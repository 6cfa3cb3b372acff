-- Bans bob once three players have joined, and logs who remains 3 s later.
local function log_players()
	local names = {}
	for _, player in ipairs(minetest.get_connected_players()) do
		table.insert(names, player:get_player_name())
	end
	table.sort(names)
	minetest.log("action", "after the ban: " .. table.concat(names, " "))
end

minetest.register_on_joinplayer(function()
	if #minetest.get_connected_players() == 3 then
		minetest.ban_player("bob")
		minetest.after(3, log_players)
	end
end)
