-- Changes the database's bans, which every board inherits.
--   KEYS[1]  the set of banned encoded ids
--   KEYS[2]  by encoded id, the number of each change that has yet to reach every board; under "", the last
--            number
--   KEYS[3]  by encoded id, the other regions that have banned the player with `db.ban`, each followed by a
--            space
--   ARGV[1]  the encoded id
--   ARGV[2]  "ban", "unban", or the number of a change that has reached every board
--   ARGV[3]  the region that made the change, or "" for this database
-- Reply: 1 if the bans changed, else 0.
local encoded_id, action, region = ARGV[1], ARGV[2], ARGV[3]

local function change_remote_ban()
  local old_regions = redis.call("HGET", KEYS[3], encoded_id) or ""
  local new_regions = string.gsub(old_regions, "(%S+) ", { [region] = "" })
    .. (action == "ban" and region .. " " or "")
  if new_regions == "" then
    redis.call("HDEL", KEYS[3], encoded_id)
  else
    redis.call("HSET", KEYS[3], encoded_id, new_regions)
  end
  return #new_regions ~= #old_regions and 1 or 0
end

if action == "ban" or action == "unban" then
  local command = action == "ban" and "SADD" or "SREM"
  local changed = region ~= "" and change_remote_ban() or redis.call(command, KEYS[1], encoded_id)
  local change_number = 1 + (tonumber(redis.call("HGET", KEYS[2], "")) or 0)
  redis.call("HSET", KEYS[2], "", change_number, encoded_id, change_number)
  return changed
elseif redis.call("HGET", KEYS[2], encoded_id) == action then
  redis.call("HDEL", KEYS[2], encoded_id)
end
return 0
