-- A shard's banned players. Each also stays in the set `evictions` until removed from every open period, so
-- that any client can finish a ban whose caller crashed.
local shard = require("shard")
local common = require("common")

local bans = {}

function bans.is_banned(encoded_id)
  return redis.call("SISMEMBER", shard.key_prefix .. "bans", encoded_id) == 1
end

-- Bans a player. The set `inherited` has the players who are banned only by a database ban. An archive or a
-- journal does not record the origin of a ban, so the origin "stored" leaves that set unchanged.
function bans.add_ban(encoded_id)
  local origin = shard.request.origin
  if not origin then
    redis.call("SREM", shard.key_prefix .. "inherited", encoded_id)
  elseif origin == "database" and not bans.is_banned(encoded_id) then
    redis.call("SADD", shard.key_prefix .. "inherited", encoded_id)
  end
  redis.call("SADD", shard.key_prefix .. "evictions", encoded_id)
  redis.call("HDEL", shard.key_prefix .. "writers", "no_bans")
  if redis.call("SADD", shard.key_prefix .. "bans", encoded_id) == 1 then
    common.append_journal("ban", false, encoded_id, false, false, false)
  end
end

-- Queues every banned player for eviction. Needed when a period that bans have skipped becomes writable.
function bans.queue_all_evictions()
  redis.call("SUNIONSTORE", shard.key_prefix .. "evictions", shard.key_prefix .. "bans")
end

return bans
