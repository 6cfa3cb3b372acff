gameid = minetest
backend = dummy
auth_backend = sqlite3
player_backend = dummy
