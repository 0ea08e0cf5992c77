-- Ranks one player who is probably in the exact tier, as straight-line code: see write_one.lua.
--   KEYS        revision, state, page, tier
--   ARGV[3..6]  the bucket count that the page key assumes, the encoded id, its template and its suffix
-- The reply is the struct that is packed at the end. It is 0 if the player is absent or not safely inside the
-- tier, or if the period has pending work. The caller then uses look_up_players.lua.
local shard = require("shard")
local records = require("record")
local page_access = require("page_access")
local header = require("header")
local members = require("member")
local order = require("order")

local values = redis.call("MGET", KEYS[1], KEYS[2], KEYS[3])
if values[1] ~= shard.rules.revision or not values[2] or string.byte(values[2]) ~= header.FORMAT then
  return 0
end
local _, flag, player_count, _, _, _, _, bucket_count, _, _, _, exact_cutoff =
  struct.unpack(header.STRUCT_FORMAT, values[2])
local record = flag < 2
  and bucket_count == tonumber(ARGV[3])
  and page_access.find_record(values[3], ARGV[5], ARGV[6])
local sort_value = record and records.get_sort_value(record)
if not sort_value or sort_value >= exact_cutoff then
  return 0
end
local member = members.build_member(ARGV[4], record)
return struct.pack("<dIIII", sort_value, player_count, order.count_member(KEYS[4], sort_value, member))
