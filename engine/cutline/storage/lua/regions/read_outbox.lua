-- Returns the next entries of a shard's outbox to a relay, and records the position that the relay's region
-- has reached. Entries that every region has applied are trimmed after GRACE_US, because a failover can move
-- a region's position back.
-- Keys and arguments: see shard.lua. Request: region, position, limit (a number of changes), other_regions.
-- Payload: {the outbox's last position, its token, the entries, the time in seconds, the result of
-- replication_progress.get_positions}.
local shard = require("shard")
local common = require("common")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request, call = shard.request, redis.call
local REGIONS_KEY, OUTBOX_KEY, GRACE_US = shard.key_prefix .. "regions", shard.key_prefix .. "outbox", 30e6
local function format_id(position)
  return string.format("%d", position)
end

local position_field = "taken:" .. request.region
local stored_head, stored_position, stored_trim =
  unpack(call("HMGET", REGIONS_KEY, "head", position_field, "trim"))
local head, token = cmsgpack.unpack(stored_head or cmsgpack.pack(0, 0))
local entries = {}
if head > request.position then
  local first = format_id(request.position + 1)
  entries = call("XRANGE", OUTBOX_KEY, first, format_id(request.position + request.limit))
  entries = entries[1] and entries or call("XRANGE", OUTBOX_KEY, first, "+", "COUNT", 1)
  for i, entry in ipairs(entries) do
    entries[i] = entry[2][2]
  end
end
-- If there are new entries, this write makes a following WAIT cover them.
if entries[1] or (tonumber(stored_position) or 0) ~= request.position then
  call("HSET", REGIONS_KEY, position_field, format_id(request.position))
end

local due_us, trim_position = cmsgpack.unpack(stored_trim or cmsgpack.pack(0, 0))
if common.get_time_us() > due_us and call("XLEN", OUTBOX_KEY) > 0 then
  local min_position = head
  for _, region in ipairs(request.other_regions) do
    min_position = math.min(min_position, tonumber(call("HGET", REGIONS_KEY, "taken:" .. region)) or 0)
  end
  call("XTRIM", OUTBOX_KEY, "MINID", format_id(math.min(trim_position, min_position) + 1))
  call("HSET", REGIONS_KEY, "trim", cmsgpack.pack(common.get_time_us() + GRACE_US, min_position))
end
local now_s = math.floor(common.get_time_us() / 1e6)
return cmsgpack.pack({
  "ok",
  {},
  { head, token, entries, now_s, require("replication_progress").get_positions() },
})
